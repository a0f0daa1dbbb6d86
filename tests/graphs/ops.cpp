// What test-backend-ops leaves out of the audio and vision ops: whole ops, gaps in every operand, and extreme values.
#include "builder.h"

namespace {

constexpr double COPIED = 0;
constexpr double IN_F32 = 1e-10;
// Also for coordinates and angles, whose rounding the op magnifies.
constexpr double IN_F16 = 5e-6;

Tensor half(Builder & b, Shape shape) { return b.leaf(shape, {}, GGML_TYPE_F16); }

Tensor image(Builder & b) { return b.leaf({21, 10, 5, 2}); }

// The order in which a call's arguments are made is the same for every build of one program.
Tensor conv(Builder & b, Tensor kernel, Tensor x) { return ggml_conv_2d_direct(b.ctx, kernel, x, 1, 2, 1, 2, 1, 2); }

Tensor resize(Builder & b, uint32_t mode) { return ggml_interpolate(b.ctx, image(b), 49, 7, 7, 2, mode); }

Tensor pool_back(Builder & b, ggml_op_pool kind) {
    return ggml_pool_2d_back(b.ctx, b.leaf({11, 9, 5, 2}), image(b), kind, 3, 2, 2, 1, 1, 0);
}

Tensor im2col_back(Builder & b, Shape patches, Shape kernel, Shape shape, bool planar) {
    return ggml_im2col_back(b.ctx, b.leaf(patches), b.leaf(kernel), shape.data(), 2, 1, 1, 2, 1, 2, planar);
}

}  // namespace

#define OP(name, tolerance, ...) \
    {"op-" name, [](Builder & b) { return __VA_ARGS__; }, {USUAL, SCATTERED}, tolerance, true}

std::vector<Case> op_cases() {
    return {
        OP("conv-shallow", IN_F32, conv(b, b.leaf({3, 2, 5, 19}), image(b))),
        OP("conv-f16", IN_F16, conv(b, half(b, {3, 3, 8, 70}), b.leaf({21, 10, 8, 2}))),
        OP("conv-deep", IN_F16, conv(b, b.leaf({3, 3, 136, 9}), b.leaf({21, 3, 136, 2}))),
        OP("conv-huge-image", IN_F16, conv(b, half(b, {3, 3, 8, 5}), b.leaf({21, 10, 8, 2}, {1e7f}))),
        OP("conv-all-magnitudes", IN_F16,
           conv(b, b.leaf({3, 3, 8, 5}, {1e-12f, 0, 1e6f}), b.leaf({21, 3, 8, 5}, {1e-20f, 0, 1e10f}))),
        OP("conv-huge-by-tiny", IN_F16, conv(b, b.leaf({3, 3, 8, 5}, {1e-35f}), b.leaf({21, 3, 8, 1}, {1e37f}))),
        OP("conv-3d", IN_F16,
           ggml_conv_3d_direct(b.ctx, half(b, {3, 2, 2, 4 * 7}), b.leaf({21, 5, 4, 4 * 2}), 1, 2, 1, 1, 0, 2, 2, 1, 2,
                               4, 2, 7)),
        OP("conv-transpose-1d", IN_F32,
           ggml_conv_transpose_1d(b.ctx, b.leaf({7, 9, 200, 1}), b.leaf({13, 200, 1, 1}), 3, 0, 1)),
        OP("conv-transpose-1d-f16", IN_F16,
           ggml_conv_transpose_1d(b.ctx, half(b, {7, 9, 20, 1}), b.leaf({13, 20, 1, 1}), 3, 0, 1)),
        OP("conv-transpose-2d", IN_F16,
           ggml_conv_transpose_2d_p0(b.ctx, half(b, {5, 2, 7, 300}), b.leaf({6, 3, 300, 2}), 3)),
        OP("depthwise", IN_F32, ggml_conv_2d_dw_direct(b.ctx, half(b, {2, 3, 1, 5}), image(b), 1, 2, 2, 1, 3, 2)),
        OP("depthwise-5x5", IN_F32, ggml_conv_2d_dw_direct(b.ctx, b.leaf({5, 5, 1, 5}), image(b), 1, 2, 2, 2, 1, 1)),
        OP("im2col", COPIED,
           ggml_im2col(b.ctx, half(b, {4, 2, 5, 1}), image(b), 2, 1, 1, 2, 1, 2, true, GGML_TYPE_F16)),
        OP("im2col-1d", COPIED,
           ggml_im2col(b.ctx, half(b, {3, 50, 1, 1}), half(b, {70, 50, 2, 1}), 2, 0, 1, 0, 1, 0, false, GGML_TYPE_F16)),
        OP("im2col-3d", COPIED,
           ggml_im2col_3d(b.ctx, half(b, {3, 2, 2, 2}), b.leaf({9, 5, 4, 4}), 2, 1, 2, 1, 1, 0, 2, 2, 1, 2,
                          GGML_TYPE_F32)),
        OP("im2col-back", IN_F32, im2col_back(b, {30, 11, 12, 2}, {3, 2, 5, 1}, {21, 10, 5, 2}, true)),
        OP("im2col-back-1d", IN_F32, im2col_back(b, {15, 11, 2, 1}, {3, 5, 1, 1}, {21, 5, 2, 1}, false)),
        OP("col2im", IN_F32, ggml_col2im_1d(b.ctx, b.leaf({5 * 19, 23, 1, 1}), 2, 19, 3)),
        OP("pool-1d", IN_F32, ggml_pool_1d(b.ctx, b.leaf({300, 3, 2, 2}), GGML_OP_POOL_AVG, 70, 9, 20)),
        OP("pool-2d", COPIED, ggml_pool_2d(b.ctx, half(b, {21, 10, 5, 2}), GGML_OP_POOL_MAX, 2, 2, 1, 1, 0.5f, 0.5f)),
        OP("pool-back-max", IN_F32, pool_back(b, GGML_OP_POOL_MAX)),
        OP("pool-back-average", IN_F32, pool_back(b, GGML_OP_POOL_AVG)),
        OP("nearest", COPIED, resize(b, GGML_SCALE_MODE_NEAREST)),
        OP("nearest-long", COPIED,
           ggml_interpolate(b.ctx, b.leaf({9009, 14, 1, 1}), 21021, 46, 1, 1, GGML_SCALE_MODE_NEAREST)),
        OP("bilinear", IN_F32, resize(b, GGML_SCALE_MODE_BILINEAR | GGML_SCALE_FLAG_ALIGN_CORNERS)),
        OP("bicubic", IN_F32, resize(b, GGML_SCALE_MODE_BICUBIC)),
        OP("antialiased", IN_F32, resize(b, GGML_SCALE_MODE_BILINEAR | GGML_SCALE_FLAG_ANTIALIAS)),
        OP("pad", COPIED, ggml_pad_ext(b.ctx, image(b), -2, 3, 1, -1, 2, 0, 0, 1)),
        OP("pad-circular", COPIED, ggml_pad_ext_circular(b.ctx, image(b), 2, 30, 1, -1, 2, 0, 0, 1)),
        OP("pad-reflect", COPIED, ggml_pad_reflect_1d(b.ctx, image(b), 20, 3)),
        OP("roll", COPIED, ggml_roll(b.ctx, image(b), -20, 3, 1, -1)),
        OP("win-part", COPIED, ggml_win_part(b.ctx, b.leaf({21, 10, 5, 1}), 4)),
        OP("win-unpart", COPIED, ggml_win_unpart(b.ctx, b.leaf({21, 4, 4, 6}), 10, 5, 4)),
        OP("timestep", IN_F16, ggml_timestep_embedding(b.ctx, b.leaf({9, 1, 1, 1}, {500, 500}), 321, 10000)),
        OP("get-rel-pos", COPIED, ggml_get_rel_pos(b.ctx, half(b, {21, 9, 1, 1}), 5, 5)),
        OP("add-rel-pos", IN_F32,
           ggml_add_rel_pos(b.ctx, b.leaf({25, 12, 2, 1}), b.leaf({5, 4, 3, 2}), b.leaf({5, 4, 3, 2}))),
    };
}
