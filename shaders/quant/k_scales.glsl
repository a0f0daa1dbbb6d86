// The head of a Q4_K or Q5_K block: f16 factors for scales and minima, then eight 6-bit scales and minima in 12 bytes.
#ifndef K_SCALES_GLSL
#define K_SCALES_GLSL

// Scale and bias of the first (`second` = 0) or second 32 elements of the 64 numbered `pair`.
vec2 k_scale_and_bias(uvec4 head, uint pair, uint second) {
    // The first four groups have bytes of their own; the last four take their top two bits from those bytes.
    uint scales = pair < 2 ? head.y & 0x3f3f3f3fu : (head.w & 0x0f0f0f0fu) | ((head.y >> 2) & 0x30303030u);
    uint minima = pair < 2 ? head.z & 0x3f3f3f3fu : ((head.w >> 4) & 0x0f0f0f0fu) | ((head.z >> 2) & 0x30303030u);
    uvec2 both = uvec2(scales, minima) >> (16 * (pair & 1));
    vec2 factors = unpackHalf2x16(head.x);
    return vec2(factors.x, -factors.y) * vec2(byte_of(both.x, second), byte_of(both.y, second));
}

#endif
