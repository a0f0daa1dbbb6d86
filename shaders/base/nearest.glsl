// The nearest whole number, and of two the even one, up to 2^22 in size. Where ties decide a result, kernels use this:
// in subgroups of 16, lavapipe's `roundEven` gets them wrong.

float nearest_even(float value) {
    // Adding ROUNDER leaves that number in the low bits.
    const float ROUNDER = 12582912.0, REACH = 4194304.0;
    return float(floatBitsToInt(clamp(value, -REACH, REACH) + ROUNDER) - floatBitsToInt(ROUNDER));
}

vec2 nearest_even(vec2 values) { return vec2(nearest_even(values.x), nearest_even(values.y)); }
vec4 nearest_even(vec4 values) { return vec4(nearest_even(values.xy), nearest_even(values.zw)); }
