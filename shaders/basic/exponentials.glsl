// A sum of exponentials that cannot overflow: the largest exponent, and the sum of exp(x - largest).

// Finite, so that subtracting it from a masked value gives no NaN.
const float LOWEST = -3.402823466e38;
const vec2 NO_EXPONENTIALS = vec2(LOWEST, 0);

vec2 exponentials(vec4 x, Cursor cursor) {
    x = mix(vec4(-INFINITY), x, inside(cursor));
    float largest = max(max_of(x), LOWEST);
    return vec2(largest, sum_of(exp(x - largest)));
}

vec2 merge_exponentials(vec2 a, vec2 b) {
    float ratio = exp(-abs(a.x - b.x));
    return a.x >= b.x ? vec2(a.x, a.y + b.y * ratio) : vec2(b.x, b.y + a.y * ratio);
}
