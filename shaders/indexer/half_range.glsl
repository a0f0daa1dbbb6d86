// A power of two that brings a row whose largest size is `size` near one, so that f16 can hold it, and its inverse.
// A positive factor passes through the indexer's max(x, 0), so the inverse can be applied afterwards.
vec2 into_half_range(float size) {
    uint exponent = clamp(floatBitsToUint(size) >> 23, 1u, 253u);
    return uintBitsToFloat(uvec2(254 - exponent, exponent) << 23);
}

float largest_size(vec4 values) { return max(max(abs(values.x), abs(values.y)), max(abs(values.z), abs(values.w))); }

uvec2 as_f16(vec4 values) { return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw)); }
