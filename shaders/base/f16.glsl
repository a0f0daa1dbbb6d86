// Conversions to and from f16 that round to the nearest even and keep subnormals, on every driver.
//
// GLSL's own promise neither: RADV's packHalf2x16 truncates whatever a kernel declares, and a driver may flush the
// subnormals that block scales often are. So these take over their names. NATIVE_F16 says that the kernel has declared
// float modes under which a plain conversion is right.

#if NATIVE_F16
uint pack_f16(vec2 values) { return packFloat2x16(f16vec2(values)); }
vec2 unpack_f16(uint bits) { return unpackHalf2x16(bits); }
#else
const float F16_SUBNORMAL_STEPS = 16777216.0;

uint pack_f16(vec2 values) {
    const uint DROPPED_BITS = 13, BIAS_GAP = (127 - 15) << 23, SMALLEST_NORMAL = BIAS_GAP + (1 << 23);
    const uint F32_INFINITY = 0x7f800000u, F16_INFINITY = 0x7c00, F16_NAN = 0x7e00, F16_SIGN = 0x8000;
    uvec2 bits = floatBitsToUint(values), size = bits & 0x7fffffffu;
    uvec2 rounded = size - BIAS_GAP + (1 << (DROPPED_BITS - 1)) - 1 + ((size >> DROPPED_BITS) & 1);
    uvec2 subnormal = uvec2(nearest_even(uintBitsToFloat(min(size, SMALLEST_NORMAL)) * F16_SUBNORMAL_STEPS));
    uvec2 code = mix(min(rounded >> DROPPED_BITS, F16_INFINITY), subnormal, lessThan(size, uvec2(SMALLEST_NORMAL)));
    code = mix(code, uvec2(F16_NAN), greaterThan(size, uvec2(F32_INFINITY))) | ((bits >> 16) & F16_SIGN);
    return code.x | code.y << 16;
}

vec2 unpack_f16(uint bits) {
    const uint MANTISSA = 0x3ff, EXPONENT = 0x7c00, SIGN = 0x8000;
    uvec2 code = uvec2(bits, bits >> 16);
    uvec2 subnormal = floatBitsToUint(vec2(ivec2(code & MANTISSA)) * (1.0 / F16_SUBNORMAL_STEPS)) | (code & SIGN) << 16;
    return mix(unpackHalf2x16(bits), uintBitsToFloat(subnormal), equal(code & EXPONENT, uvec2(0)));
}
#endif

#define packHalf2x16 pack_f16
#define unpackHalf2x16 unpack_f16
