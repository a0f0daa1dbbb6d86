// Functions of one value, and gated linear units. `op` is an OP_ constant, so the driver keeps one branch.
// None of them divides an infinity by another: they saturate.
#ifndef ACTIVATION_GLSL
#define ACTIVATION_GLSL
#include "base/angle.glsl"

float sigmoid(float x) { return 1.0 / (1.0 + exp(-x)); }

// Near zero the subtraction would cancel, so Taylor's series takes over.
float exp_minus_one(float x) {
    const float SERIES_BELOW = 0.25;
    float series = x * (1.0 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720))))));
    return abs(x) < SERIES_BELOW ? series : exp(x) - 1.0;
}

// For x >= 0. GPUs bound only the absolute error of a logarithm near 1, so the series of 2 atanh takes over there.
float log_one_plus(float x) {
    const float SERIES_BELOW = 0.5;
    float s = x / (2.0 + x), s2 = s * s;
    float series = 2.0 * s * (1.0 + s2 * (1.0 / 3 + s2 * (1.0 / 5 + s2 * (1.0 / 7 + s2 * (1.0 / 9)))));
    return x < SERIES_BELOW ? series : log(1.0 + x);
}

float saturating_tanh(float x) {
    float e = exp_minus_one(-2.0 * abs(x));
    return (x < 0.0 ? e : -e) / (2.0 + e);
}

// The standard normal distribution function, by formula 7.1.26 of Abramowitz and Stegun: within 1e-7.
float normal_cdf(float x) {
    const float SQRT_HALF = 0.70710678;
    float z = abs(x) * SQRT_HALF, t = 1.0 / (1.0 + 0.3275911 * z);
    float series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    float tail = 0.5 * series * exp(-z * z);
    return x < 0.0 ? tail : 1.0 - tail;
}

float sign_of(float x) { return float(x > 0.0) - float(x < 0.0); }

// The unary ops that take no parameter. Any other `op` leaves x as it is.
float activate(uint op, float x) {
    const float GELU_SCALE = 1.5957691216, GELU_CUBIC = 0.044715, GELU_QUICK_SCALE = 1.702, SOFTPLUS_LINEAR_FROM = 20.0;
    if (op == OP_ABS) return abs(x);
    if (op == OP_SGN) return sign_of(x);
    if (op == OP_NEG) return -x;
    if (op == OP_STEP) return float(x > 0.0);
    if (op == OP_TANH) return saturating_tanh(x);
    if (op == OP_ELU) return x > 0.0 ? x : exp_minus_one(x);
    if (op == OP_RELU) return x > 0.0 ? x : 0.0;
    if (op == OP_SIGMOID) return sigmoid(x);
    if (op == OP_GELU) return x * sigmoid(GELU_SCALE * x * (1.0 + GELU_CUBIC * x * x));
    if (op == OP_GELU_QUICK) return x * sigmoid(GELU_QUICK_SCALE * x);
    if (op == OP_GELU_ERF) return x * normal_cdf(x);
    if (op == OP_SILU) return x * sigmoid(x);
    if (op == OP_HARDSWISH) return x * clamp((x + 3.0) / 6.0, 0.0, 1.0);
    if (op == OP_HARDSIGMOID) return clamp((x + 3.0) / 6.0, 0.0, 1.0);
    if (op == OP_EXP) return exp(x);
    if (op == OP_EXPM1) return exp_minus_one(x);
    if (op == OP_SOFTPLUS) return x > SOFTPLUS_LINEAR_FROM ? x : log_one_plus(exp(x));
    if (op == OP_FLOOR) return floor(x);
    if (op == OP_CEIL) return ceil(x);
    // Halves go away from zero; GLSL's own `round` may take them either way.
    if (op == OP_ROUND) return abs(x - trunc(x)) >= 0.5 ? trunc(x) + sign_of(x) : trunc(x);
    if (op == OP_TRUNC) return trunc(x);
    if (op == OP_SQR) return x * x;
    if (op == OP_SQRT) return x < 0.0 ? NAN : sqrt(x);
    if (op == OP_LOG) return x < 0.0 ? NAN : x == 0.0 ? -INFINITY : log(x);
    if (op == OP_SIN) return sine_of(principal_angle_of_any(x), 0);
    if (op == OP_COS) return sine_of(principal_angle_of_any(x), 1);
    return x;
}

// Every unary op, with its parameters in `p`.
float activate(uint op, float x, vec4 p) {
    precise float scaled = fma(x, p.x, p.y);
    if (op == OP_SCALE) return scaled;
    if (op == OP_CLAMP) return max(min(x, p.y), p.x);
    if (op == OP_LEAKY_RELU) return x > 0.0 ? x : x < 0.0 ? p.x * x : 0.0;
    if (op != OP_XIELU) return activate(op, x);
    float negative_alpha = p.x, positive_alpha = p.y, beta = p.z, epsilon = p.w;
    return beta * x + (x > 0.0 ? positive_alpha * x * x : negative_alpha * (exp_minus_one(min(x, epsilon)) - x));
}

vec4 activate(uint op, vec4 x, vec4 p) {
    [[unroll]] for (uint i = 0; i < 4; i++) x[i] = activate(op, x[i], p);
    return x;
}

// SWIGLU_OAI reads `alpha` and `limit`, SWIGLU_CLAMP reads `limit`, and the others read neither.
float gated(uint op, float gate, float up, vec4 p) {
    float alpha = p.x, limit = p.y;
    if (op == OP_REGLU) return gate > 0.0 ? gate * up : 0.0;
    if (op == OP_GEGLU) return activate(OP_GELU, gate) * up;
    if (op == OP_GEGLU_ERF) return activate(OP_GELU_ERF, gate) * up;
    if (op == OP_GEGLU_QUICK) return activate(OP_GELU_QUICK, gate) * up;
    if (op == OP_SWIGLU) return activate(OP_SILU, gate) * up;
    // Comparisons, because `min` and `clamp` would turn a NaN into the limit.
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return op == OP_SWIGLU_OAI ? gate * sigmoid(alpha * gate) * (up + 1.0) : activate(OP_SILU, gate) * up;
}

vec4 gated(uint op, vec4 gate, vec4 up, vec4 p) {
    [[unroll]] for (uint i = 0; i < 4; i++) up[i] = gated(op, gate[i], up[i], p);
    return up;
}

#endif
