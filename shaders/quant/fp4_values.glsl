// The nibbles of MXFP4 and NVFP4 are E2M1 floats: a sign, then three bits of size. Sizes are doubled here to make
// them integers, and scales are halved.
#ifndef FP4_VALUES_GLSL
#define FP4_VALUES_GLSL

const int FP4_VALUES[8] = {0, 1, 2, 3, 4, 6, 8, 12};

// What `fp4_bytes` adds to each value, so that none is negative.
const float FP4_OFFSET = 15.0;

// The low (`shift` = 0) or high (4) nibble of each byte, as a value. All eight nibbles of a word are worked at once.
uvec4 fp4_bytes(uvec4 nibbles, uvec4 shift) {
    const uint ONES = 0x11111111u;
    // From code 4 on the steps are doubled, and the last is doubled again.
    uvec4 past_four = nibbles & (((nibbles >> 2) & ONES) * 3);
    uvec4 sizes = (nibbles & (7 * ONES)) + past_four + (past_four & (past_four << 1) & (2 * ONES));
    uvec4 negative = ((nibbles >> 3) & ONES) * 15;
    // 15 - size, or size + 15.
    return (((sizes ^ negative) >> shift) & 0x0f0f0f0fu) + (~(negative >> shift) & 0x0f0f0f0fu);
}

// A bare exponent, biased by 127.
float mxfp4_scale(uint code) { return uintBitsToFloat(code < 2 ? 0x00200000u << code : (code - 1) << 23); }

// E4M3 without a sign; its NaN counts as zero.
float nvfp4_scale(uint code) {
    const float HALF_F16_BIAS_GAP = 128.0;
    return code == 0x7f ? 0.0 : from_f16((code & 0x7f) << 7) * HALF_F16_BIAS_GAP;
}

#endif
