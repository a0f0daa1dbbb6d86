// Parts of whisper-small, with the ops and caches that whisper.cpp uses for them.
#include "layers.h"

namespace {

constexpr int64_t HEAD = 64;

struct Sizes {
    int64_t heads, width, frames, layers, vocabulary, text;

    explicit Sizes(const Builder & b)
        : heads(b.size(2, 12)),
          width(heads * HEAD),
          frames(b.size(50, 1500)),
          layers(b.size(2, 12)),
          vocabulary(b.size(301, 51865)),
          text(b.size(64, 448)) {}
};

Tensor linear(Builder & b, Tensor x, int64_t width) {
    Tensor y = project(b, x, width);
    return ggml_add(b.ctx, y, bias(b, {width, 1, 1, 1}));
}

Tensor layer_norm(Builder & b, Tensor x) {
    const Shape row = {x->ne[0], 1, 1, 1};
    Tensor y = ggml_mul(b.ctx, ggml_norm(b.ctx, x, 1e-5f), gain(b, row));
    return ggml_add(b.ctx, y, bias(b, row));
}

// The first `tokens` rows of `x`, as [width, token, head].
Tensor heads_of(Builder & b, Tensor x, int64_t tokens) {
    return ggml_view_3d(b.ctx, x, HEAD, tokens, x->ne[0] / HEAD, x->nb[1], HEAD * x->nb[0], 0);
}

// Adds to `x` what its queries find in the first `keys` rows of the f16 `k` and `v`. Without FLASH, `v` is transposed.
Tensor attend(Builder & b, Tensor x, Tensor normed, Tensor k, Tensor v, int64_t keys) {
    const int64_t width = x->ne[0], tokens = x->ne[1];
    const float scale = 1 / std::sqrt(float(HEAD));
    Tensor q = heads_of(b, linear(b, normed, width), tokens);
    Tensor y;
    if (b.variant & FLASH) {
        y = ggml_flash_attn_ext(b.ctx, q, heads_of(b, k, keys), heads_of(b, v, keys), nullptr, scale, 0, 0);
    } else {
        Tensor scores = ggml_soft_max_ext(b.ctx, ggml_mul_mat(b.ctx, heads_of(b, k, keys), q), nullptr, scale, 0);
        Tensor values = ggml_view_3d(b.ctx, v, keys, HEAD, width / HEAD, v->nb[1], HEAD * v->nb[1], 0);
        y = rearrange(b, ggml_mul_mat(b.ctx, values, scores), {0, 2, 1, 3});
    }
    return ggml_add(b.ctx, linear(b, ggml_reshape_2d(b.ctx, y, width, tokens), width), x);
}

Tensor feed_forward(Builder & b, Tensor x) {
    Tensor hidden = ggml_gelu(b.ctx, linear(b, layer_norm(b, x), 4 * x->ne[0]));
    return ggml_add(b.ctx, linear(b, hidden, x->ne[0]), x);
}

Tensor conv(Builder & b, Tensor x, int64_t channels, int stride) {
    Tensor y = ggml_conv_1d_ph(b.ctx, weights(b, {3, x->ne[1], channels, 1}, 3 * x->ne[1]), x, stride, 1);
    return ggml_gelu(b.ctx, ggml_add(b.ctx, y, bias(b, {1, channels, 1, 1})));
}

// The two convolutions of a 30-second spectrogram, and one layer.
Tensor encoder(Builder & b) {
    const Sizes n(b);
    Tensor x = conv(b, conv(b, b.leaf({2 * n.frames, 80, 1, 1}), n.width, 1), n.width, 2);
    x = ggml_add(b.ctx, bias(b, {n.width, n.frames, 1, 1}), rearrange(b, x, {1, 0, 2, 3}));
    Tensor normed = layer_norm(b, x);
    Tensor k = ggml_cast(b.ctx, project(b, normed, n.width), GGML_TYPE_F16);
    Tensor v = linear(b, normed, n.width);
    v = ggml_cast(b.ctx, b.variant & FLASH ? v : ggml_transpose(b.ctx, v), GGML_TYPE_F16);
    return feed_forward(b, attend(b, x, normed, k, v, n.frames));
}

// One token through every layer. Each call is one token further on, so it is a graph that was not seen before.
Tensor decoder_step(Builder & b) {
    const Sizes n(b);
    const int64_t position = 20 + b.call % (n.text - 20);
    const bool transposed = !(b.variant & FLASH);
    auto keys = [&](int64_t count) { return b.leaf({n.width, count, 1, 1}, {}, GGML_TYPE_F16); };
    auto values = [&](int64_t count) {
        return transposed ? b.leaf({count, n.width, 1, 1}, {}, GGML_TYPE_F16) : keys(count);
    };
    auto append = [&](Tensor row, Tensor cache, bool as_column) {
        Tensor slot = as_column ? ggml_view_2d(b.ctx, cache, 1, n.width, cache->nb[1], position * cache->nb[0])
                                : ggml_view_1d(b.ctx, cache, n.width, position * cache->nb[1]);
        ggml_build_forward_expand(b.graph, ggml_cpy(b.ctx, row, slot));
    };

    Tensor embeddings = weights(b, {n.width, n.vocabulary, 1, 1}, n.width);
    Tensor x = ggml_get_rows(b.ctx, embeddings, b.leaf({1, 1, 1, 1}, {100, 100}, GGML_TYPE_I32));
    x = ggml_add(b.ctx, x, bias(b, {n.width, 1, 1, 1}));
    for (int64_t layer = 0; layer < n.layers; layer++) {
        Tensor k = keys(n.text), v = values(n.text), heard_k = keys(n.frames), heard_v = values(n.frames);
        Tensor normed = layer_norm(b, x);
        append(project(b, normed, n.width), k, false);
        append(linear(b, normed, n.width), v, transposed);
        x = attend(b, x, normed, k, v, position + 1);
        x = feed_forward(b, attend(b, x, layer_norm(b, x), heard_k, heard_v, n.frames));
    }
    return ggml_mul_mat(b.ctx, embeddings, layer_norm(b, x));
}

Tensor flash_decoder_step(Builder & b) {
    b.variant |= FLASH;
    return decoder_step(b);
}

}  // namespace

// The decoder's caches have another shape with flash attention, so that form needs a reference of its own.
std::vector<Case> speech_cases() {
    return {
        {"whisper-encoder", encoder, {USUAL, FLASH}, MODEL_TOLERANCE},
        {"whisper-decoder", decoder_step, {USUAL}, MODEL_TOLERANCE},
        {"whisper-decoder-flash", flash_decoder_step, {USUAL}, MODEL_TOLERANCE},
    };
}
