// A convolution of each channel with its own kernel. A thread makes STRIP pixels, one above the other.
#include "expr/epilogue.glsl"
#include "vision/unravel.glsl"

float sums[STRIP];

// A coordinate in the padding before the image has wrapped, and so is past its end too.
float pixel(Addr plane, uvec2 at) {
    return all(lessThan(at, image.ne.xy)) ? load(image, advance(plane, at.y, image.nb.y), at.x) : 0;
}

#if KERNEL_SIZE
// A square kernel without dilation: the strip's windows overlap, and each pixel is loaded once.
void add_taps(Addr plane, uvec2 corner, uint channel) {
    const uint HEIGHT = (STRIP - 1) * STRIDE_Y + KERNEL_SIZE;
    [[unroll]] for (uint x = 0; x < KERNEL_SIZE; x++) {
        float column[HEIGHT];
        [[unroll]] for (uint y = 0; y < HEIGHT; y++) column[y] = pixel(plane, corner + uvec2(x, y));
        [[unroll]] for (uint y = 0; y < KERNEL_SIZE; y++) {
            float weight = load(weights, uvec4(x, y, 0, channel));
            [[unroll]] for (uint i = 0; i < STRIP; i++) sums[i] += weight * column[i * STRIDE_Y + y];
        }
    }
}
#else
void add_taps(Addr plane, uvec2 corner, uint channel) {
    for (uint y = 0; y < weights.ne.y; y++) {
        for (uint x = 0; x < weights.ne.x; x++) {
            float weight = load(weights, uvec4(x, y, 0, channel));
            uvec2 at = corner + uvec2(x, y) * dilation.xy;
            [[unroll]] for (uint i = 0; i < STRIP; i++) sums[i] += weight * pixel(plane, at + uvec2(0, i * stride.y));
        }
    }
}
#endif

void main() {
    if (global_thread >= thread_count) return;
    uvec3 strips = uvec3(dst.ne.x, div_ceil(dst.ne.y, STRIP), dst.ne.z);
    // Neighbouring threads take neighbours in memory.
    uvec4 at = channels_first != 0 ? unravel(global_thread, strips.zxy).yzxw : unravel(global_thread, strips);
    at.y *= STRIP;

    [[unroll]] for (uint i = 0; i < STRIP; i++) sums[i] = 0;
    add_taps(row_of(image, uvec3(0, at.zw)), at.xy * stride.xy - padding.xy, at.z);
    [[unroll]] for (uint i = 0; i < STRIP; i++) {
        sums[i] = with_epilogue(sums[i], uvec4(at.x, min(at.y + i, dst.ne.y - 1), at.zw));
    }
    [[unroll]] for (uint i = 0; i < STRIP; i++) {
        if (at.y + i < dst.ne.y) store(dst, at + uvec4(0, i, 0, 0), sums[i]);
    }
}
