// The head of a Q4_K or Q5_K block: f16 factors for scales and minima, then eight 6-bit scales and minima in 12 bytes.
#ifndef K_SCALES_GLSL
#define K_SCALES_GLSL

// Scale and bias of the first (`second` = 0) or second 32 elements of the 64 numbered `pair`.
vec2 k_scale_and_bias(uvec4 head, uint pair, uint second) {
    // The first four groups have bytes of their own; the last four take their top two bits from those bytes.
    bool late = pair >= 2;
    uint shift = 16 * (pair % 2);
#if defined(KNOWN_LAYOUT) && KNOWN_LAYOUT
    // Made side by side, with the same single rounding.
    if (wants_f16_factors) {
        const uint F16_1024 = 0x64006400;
        uint early = bitfieldInsert(head.y >> shift, head.z >> shift, 16, 16);
        uint low = late ? bitfieldInsert(head.w >> shift, head.w >> (shift + 4), 16, 16) : early;
        uint both = (low & 0x0f0f0f0fu) | ((early >> (late ? 2 : 0)) & ~0x0f0f0f0fu);
        f16vec2 raised = unpackFloat2x16(mask_and_flip(both >> (8 * second), 0x003f003f, F16_1024));
        f16vec2 factors = unpackFloat2x16(head.x);
        precise f16vec2 affine = (raised - f16vec2(1024)) * f16vec2(factors.x, -factors.y);
        return vec2(affine);
    }
#endif
    uvec2 low = (late ? head.ww : head.yz) >> uvec2(shift, late ? shift + 4 : shift);
    uvec2 high = head.yz >> (late ? shift + 2 : shift);
    uvec2 both = (low & 0x0f0fu) | (high & 0x3030u);
    vec2 factors = unpackHalf2x16(head.x);
    return vec2(factors.x, -factors.y) * vec2(byte_of(both.x, second), byte_of(both.y, second));
}

#endif
