// Layers with random weights that keep activations near 1.
#pragma once

#include <cmath>

#include "builder.h"

inline Tensor weights(Builder & b, Shape shape, int64_t inputs, ggml_type type = GGML_TYPE_F16) {
    return b.leaf(shape, {std::sqrt(3.0f / inputs)}, type);
}

inline Tensor bias(Builder & b, Shape shape) { return b.leaf(shape, {0.1f}); }

inline Tensor gain(Builder & b, Shape shape) { return b.leaf(shape, {0.1f, 1}); }

inline Tensor project(Builder & b, Tensor x, int64_t width, ggml_type type = GGML_TYPE_F16) {
    return ggml_mul_mat(b.ctx, weights(b, {x->ne[0], width, 1, 1}, x->ne[0], type), x);
}

// A copy whose dimension `order[i]` is the source's `i`.
inline Tensor rearrange(Builder & b, Tensor x, std::array<int, 4> order) {
    return ggml_cont(b.ctx, ggml_permute(b.ctx, x, order[0], order[1], order[2], order[3]));
}
