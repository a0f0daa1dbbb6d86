// dst = OP(src). `settings` holds the op's parameters.
#include "base/activation.glsl"
#include "base/elements.glsl"
#include "base/quads.glsl"

float apply(float x) {
    vec4 p = uintBitsToFloat(settings);
#if OP == OP_SCALE
    return x * p.x + p.y;
#elif OP == OP_CLAMP
    return max(min(x, p.y), p.x);
#elif OP == OP_LEAKY_RELU
    return x > 0.0 ? x : x < 0.0 ? p.x * x : 0.0;
#elif OP == OP_XIELU
    float negative_alpha = p.x, positive_alpha = p.y, beta = p.z, epsilon = p.w;
    return beta * x + (x > 0.0 ? positive_alpha * x * x : negative_alpha * (exp_minus_one(min(x, epsilon)) - x));
#else
    return activate(OP, x);
#endif
}

void main() {
    Share share = my_share();
    vec4 x = load(src, share);
    store(dst, share, vec4(apply(x.x), apply(x.y), apply(x.z), apply(x.w)));
}
