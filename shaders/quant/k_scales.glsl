// The head of a Q4_K or Q5_K block: f16 factors for scales and minima, then eight 6-bit scales and minima in 12 bytes.
#ifndef K_SCALES_GLSL
#define K_SCALES_GLSL

// Scale and bias of the first (`second` = 0) or second 32 elements of the 64 numbered `pair`.
vec2 k_scale_and_bias(uvec4 head, uint pair, uint second) {
    // The first four groups have bytes of their own; the last four take their top two bits from those bytes.
    bool late = pair >= 2;
    uint shift = 16 * (pair % 2);
    uvec2 low = (late ? head.ww : head.yz) >> uvec2(shift, late ? shift + 4 : shift);
    uvec2 high = head.yz >> (late ? shift + 2 : shift);
    uvec2 both = (low & 0x0f0fu) | (high & 0x3030u);
    vec2 factors = unpackHalf2x16(head.x);
    return vec2(factors.x, -factors.y) * vec2(byte_of(both.x, second), byte_of(both.y, second));
}

#endif
