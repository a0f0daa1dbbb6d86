// Parts of diffusion models, with the ops, copies and in-place nodes that stable-diffusion.cpp uses for them.
#include "layers.h"

namespace {

Tensor linear(Builder & b, Tensor x, int64_t width, ggml_type type = GGML_TYPE_F16) {
    Tensor y = project(b, x, width, type);
    return ggml_add_inplace(b.ctx, y, bias(b, {width, 1, 1, 1}));
}

Tensor conv(Builder & b, Tensor x, int64_t channels, int side = 3) {
    Tensor kernel = weights(b, {side, side, x->ne[2], channels}, side * side * x->ne[2]);
    auto convolve = b.variant & DIRECT ? ggml_conv_2d_direct : ggml_conv_2d;
    Tensor y = convolve(b.ctx, kernel, x, 1, 1, side / 2, side / 2, 1, 1);
    return ggml_add_inplace(b.ctx, y, bias(b, {1, 1, channels, 1}));
}

Tensor affine(Builder & b, Tensor x, Shape shape) {
    x = ggml_mul_inplace(b.ctx, x, gain(b, shape));
    return ggml_add_inplace(b.ctx, x, bias(b, shape));
}

Tensor group_norm(Builder & b, Tensor x) {
    return affine(b, ggml_group_norm(b.ctx, x, b.size(4, 32), 1e-6f), {1, 1, x->ne[2], 1});
}

Tensor layer_norm(Builder & b, Tensor x) { return affine(b, ggml_norm(b.ctx, x, 1e-5f), {x->ne[0], 1, 1, 1}); }

Tensor norm_and_conv(Builder & b, Tensor x, int64_t channels) {
    return conv(b, ggml_silu_inplace(b.ctx, group_norm(b, x)), channels);
}

Tensor residual_block(Builder & b, Tensor x, int64_t channels, Tensor time = nullptr) {
    Tensor y = norm_and_conv(b, x, channels);
    if (time) {
        Tensor shift = linear(b, ggml_silu(b.ctx, time), channels);
        y = ggml_add(b.ctx, y, ggml_reshape_4d(b.ctx, shift, 1, 1, channels, 1));
    }
    y = norm_and_conv(b, y, channels);
    return ggml_add(b.ctx, y, x->ne[2] == channels ? x : conv(b, x, channels, 1));
}

Tensor to_tokens(Builder & b, Tensor image) {
    return ggml_reshape_2d(b.ctx, rearrange(b, image, {1, 2, 0, 3}), image->ne[2], image->ne[0] * image->ne[1]);
}

Tensor to_image(Builder & b, Tensor tokens, Tensor like) {
    return ggml_reshape(b.ctx, rearrange(b, tokens, {1, 0, 2, 3}), like);
}

// Keys are padded to a multiple of 256, and the padding is masked.
Tensor flash_attention(Builder & b, Tensor q, Tensor k, Tensor v, float scale) {
    const int64_t keys = k->ne[1], padding = GGML_PAD(keys, 256) - keys;
    auto cache = [&](Tensor x) {
        return ggml_cast(b.ctx, padding ? ggml_pad(b.ctx, x, 0, padding, 0, 0) : x, GGML_TYPE_F16);
    };
    auto filled = [&](int64_t width, float value) {
        return ggml_fill(b.ctx, ggml_new_tensor_2d(b.ctx, GGML_TYPE_F32, width, q->ne[1]), value);
    };
    Tensor mask = nullptr;
    if (padding)
        mask = ggml_cast(b.ctx, ggml_concat(b.ctx, filled(keys, 0), filled(padding, -INFINITY), 0), GGML_TYPE_F16);
    Tensor y = ggml_flash_attn_ext(b.ctx, q, cache(k), cache(rearrange(b, v, {0, 2, 1, 3})), mask, scale, 0, 0);
    ggml_prec_set_acc(y, GGML_PREC_F32);
    return y;
}

// q and k are [width, token, head], and v is [width, head, token].
Tensor attend(Builder & b, Tensor q, Tensor k, Tensor v) {
    const float scale = 1 / std::sqrt(float(q->ne[0]));
    Tensor y;
    if (b.variant & FLASH) {
        y = flash_attention(b, q, k, v, scale);
    } else {
        Tensor scores = ggml_mul_mat(b.ctx, k, q);
        ggml_prec_set_acc(scores, GGML_PREC_F32);
        scores = ggml_soft_max_inplace(b.ctx, ggml_scale_inplace(b.ctx, scores, scale));
        y = rearrange(b, ggml_mul_mat(b.ctx, rearrange(b, v, {1, 2, 0, 3}), scores), {0, 2, 1, 3});
    }
    return ggml_reshape_2d(b.ctx, y, q->ne[0] * q->ne[2], q->ne[1]);
}

Tensor attention(Builder & b, Tensor x, Tensor context, int64_t heads) {
    const int64_t width = x->ne[0];
    auto split = [&](Tensor from) {
        return ggml_reshape_3d(b.ctx, project(b, from, width), width / heads, heads, from->ne[1]);
    };
    Tensor q = rearrange(b, split(x), {0, 2, 1, 3});
    Tensor k = rearrange(b, split(context), {0, 2, 1, 3});
    return linear(b, attend(b, q, k, split(context)), width);
}

Tensor columns(Builder & b, Tensor x, int64_t first, int64_t count) {
    return ggml_view_2d(b.ctx, x, count, x->ne[1], x->nb[1], first * x->nb[0]);
}

Tensor time_embedding(Builder & b, int64_t frequencies, int64_t width) {
    Tensor waves = ggml_timestep_embedding(b.ctx, b.leaf({1, 1, 1, 1}, {500, 500}), frequencies, 10000);
    return linear(b, ggml_silu_inplace(b.ctx, linear(b, waves, width)), width);
}

// A block on the way up of Stable Diffusion 1.5, at its largest level for a 512x512 image.
Tensor unet_block(Builder & b) {
    const int64_t side = b.size(8, 64), width = b.size(80, 320), heads = b.size(2, 8);
    Tensor skipped = b.leaf({side, side, width, 1});
    Tensor image = ggml_concat(b.ctx, b.leaf({side, side, width, 1}), skipped, 2);
    Tensor text = b.leaf({b.size(32, 768), 77, 1, 1});
    image = residual_block(b, image, width, time_embedding(b, width, 4 * width));

    Tensor x = to_tokens(b, conv(b, group_norm(b, image), width, 1));
    Tensor normed = layer_norm(b, x);
    x = ggml_add(b.ctx, attention(b, normed, normed, heads), x);
    x = ggml_add(b.ctx, attention(b, layer_norm(b, x), text, heads), x);
    Tensor wide = linear(b, layer_norm(b, x), 8 * width);
    Tensor gate = ggml_gelu_inplace(b.ctx, ggml_cont(b.ctx, columns(b, wide, 4 * width, 4 * width)));
    x = ggml_add(b.ctx, linear(b, ggml_mul(b.ctx, columns(b, wide, 0, 4 * width), gate), width), x);
    return ggml_add(b.ctx, conv(b, to_image(b, x, image), width, 1), image);
}

// Turns each pair of `x`, [width, head, token], by its 2x2 matrix. The result is [width, token, head].
Tensor rotate(Builder & b, Tensor x, Tensor matrices) {
    const int64_t pairs = x->ne[0] / 2, heads = x->ne[1], tokens = x->ne[2];
    Tensor paired = ggml_reshape_4d(b.ctx, rearrange(b, x, {0, 2, 1, 3}), 2, pairs, tokens, heads);
    Tensor parts = rearrange(b, paired, {3, 0, 1, 2}), factors = rearrange(b, matrices, {3, 0, 1, 2});
    auto half = [&](Tensor t, int i) {
        return ggml_view_3d(b.ctx, t, t->ne[0], t->ne[1], t->ne[2], t->nb[1], t->nb[2], i * t->nb[3]);
    };
    auto term = [&](int i) {
        Tensor twice = ggml_repeat(b.ctx, ggml_reshape_4d(b.ctx, half(parts, i), 1, pairs, tokens, heads), paired);
        return ggml_mul(b.ctx, twice, half(factors, i));
    };
    return ggml_reshape_3d(b.ctx, ggml_add_inplace(b.ctx, term(0), term(1)), 2 * pairs, tokens, heads);
}

// A single-stream block of Flux with Q8_0 weights, for a 1024x1024 image and 256 tokens of text.
Tensor dit_block(Builder & b) {
    const int64_t head = b.size(64, 128), heads = b.size(2, 24), width = head * heads, tokens = b.size(40, 4352);
    Tensor x = b.leaf({width, tokens, 1, 1});
    Tensor matrices = b.leaf({2, 2, head / 2, tokens});
    Tensor modulation = linear(b, ggml_silu(b.ctx, time_embedding(b, 256, width)), 3 * width, GGML_TYPE_Q8_0);
    auto control = [&](int i) { return columns(b, modulation, i * width, width); };

    Tensor y = ggml_norm(b.ctx, x, 1e-6f);
    y = ggml_add(b.ctx, ggml_add(b.ctx, y, ggml_mul(b.ctx, y, control(1))), control(0));
    Tensor wide = linear(b, y, 7 * width, GGML_TYPE_Q8_0);
    auto part = [&](int i) {
        return ggml_view_3d(b.ctx, wide, head, heads, tokens, head * wide->nb[0], wide->nb[1], i * width * wide->nb[0]);
    };
    auto rotated = [&](int i) {
        return rotate(b, ggml_mul(b.ctx, ggml_rms_norm(b.ctx, part(i), 1e-6f), gain(b, {head, 1, 1, 1})), matrices);
    };
    Tensor q = rotated(0), k = rotated(1);
    Tensor hidden = ggml_gelu_inplace(b.ctx, ggml_cont(b.ctx, columns(b, wide, 3 * width, 4 * width)));
    y = linear(b, ggml_concat(b.ctx, attend(b, q, k, part(2)), hidden, 0), width, GGML_TYPE_Q8_0);
    return ggml_add(b.ctx, x, ggml_mul(b.ctx, y, control(2)));
}

Tensor image_attention(Builder & b, Tensor image) {
    const int64_t width = image->ne[2];
    Tensor normed = group_norm(b, image);
    auto tokens = [&] { return to_tokens(b, conv(b, normed, width, 1)); };
    Tensor q = tokens(), k = tokens(), v = tokens();
    Tensor y = attend(b, q, k, ggml_reshape_3d(b.ctx, v, width, 1, v->ne[1]));
    return ggml_add(b.ctx, conv(b, to_image(b, y, image), width, 1), image);
}

// The whole decoder of Stable Diffusion's autoencoder, from a latent to a 1024x1024 image.
Tensor vae_decode(Builder & b) {
    const int64_t side = b.size(4, 128), base = b.size(8, 128);
    Tensor x = conv(b, conv(b, b.leaf({side, side, 4, 1}), 4, 1), 4 * base);
    x = residual_block(b, image_attention(b, residual_block(b, x, 4 * base)), 4 * base);
    for (int64_t channels : {4 * base, 4 * base, 2 * base, base}) {
        for (int block = 0; block < 3; block++) x = residual_block(b, x, channels);
        if (channels > base) x = conv(b, ggml_upscale(b.ctx, x, 2, GGML_SCALE_MODE_NEAREST), channels);
    }
    return norm_and_conv(b, x, 3);
}

}  // namespace

std::vector<Case> diffusion_cases() {
    return {
        {"unet", unet_block, {USUAL, DIRECT | FLASH}, MODEL_TOLERANCE},
        {"dit", dit_block, {USUAL, FLASH}, MODEL_TOLERANCE},
        {"vae", vae_decode, {USUAL, DIRECT}, MODEL_TOLERANCE},
    };
}
