// RMS norm, for every kernel that does one: add up `mean_square_part` over a row, and multiply it by `rms_factor`.
#ifndef RMS_GLSL
#define RMS_GLSL

// `inverse_len` is one over the row's length. It comes before the sum, so that the mean is finite whenever the squares
// are.
float mean_square_part(vec4 values, float inverse_len) { return dot(values * inverse_len, values); }
float mean_square_part(vec2 values, float inverse_len) { return dot(values * inverse_len, values); }

float rms_factor(float mean_square, float eps) { return inversesqrt(mean_square + eps); }

// In the order of the nodes: the factor times a weight could underflow where the result does not.
vec2 weighted(vec2 values, float factor, vec2 weights) {
    precise vec2 result = values * factor * weights;
    return result;
}

// Of L2_NORM, from the plain sum of squares.
float l2_factor(float squares, float eps) { return 1.0 / max(sqrt(squares), eps); }

#endif
