// Fits numbers of any size into f16, by a power of two that brings their amax near the top of its range.

const uint MANTISSA_BITS = 23, EXPONENT_BIAS = 127, AMAX_EXPONENT = 14;

// The top byte is the exponent plus one. That of an infinity or a NaN wraps to zero: no scale would help those.
uint exponent_bits(float value) { return 2 * floatBitsToUint(value) + (2u << MANTISSA_BITS); }

uint exponent_bits(vec4 values) {
    return max(max(exponent_bits(values.x), exponent_bits(values.y)), max(exponent_bits(values.z), exponent_bits(values.w)));
}

uint exponent_bits(mat2x4 values) { return max(exponent_bits(values[0]), exponent_bits(values[1])); }

// The least of these over some values tells `loses_values` of the smallest. Zero wraps around, and so does not count.
uint floor_bits(float value) { return 2 * floatBitsToUint(value) - (2u << MANTISSA_BITS); }

uint floor_bits(vec4 values) {
    return min(min(floor_bits(values.x), floor_bits(values.y)), min(floor_bits(values.z), floor_bits(values.w)));
}

// Whether a value is so far under the amax that it is subnormal in f16, once scaled.
bool loses_values(uint amax, uint least) {
    const uint NORMAL_SPAN = AMAX_EXPONENT + 14;
    return (least >> (MANTISSA_BITS + 1)) + 2 + NORMAL_SPAN < amax >> (MANTISSA_BITS + 1);
}

// What to divide by. It and its inverse are both normal numbers.
float scale_for(uint amax) {
    return uintBitsToFloat((max(amax >> (MANTISSA_BITS + 1), AMAX_EXPONENT + 2) - (AMAX_EXPONENT + 1)) << MANTISSA_BITS);
}

// The same from a bound on the sizes. One that overflowed, or is NaN, counts as the largest number.
float scale_under(float bound) {
    const uint LARGEST = 0x7f7fffffu;
    return scale_for(exponent_bits(uintBitsToFloat(min(floatBitsToUint(bound), LARGEST))));
}

float inverse_of(float power) { return uintBitsToFloat((2 * EXPONENT_BIAS << MANTISSA_BITS) - floatBitsToUint(power)); }

// The smaller scale comes first, so that nothing overflows on the way to a result that does not.
float unscaled(float sum, float scale, float other) {
    precise float value = sum * min(scale, other) * max(scale, other);
    return value;
}

uvec4 f16_of(mat2x4 v) {
    return uvec4(packHalf2x16(v[0].xy), packHalf2x16(v[0].zw), packHalf2x16(v[1].xy), packHalf2x16(v[1].zw));
}
