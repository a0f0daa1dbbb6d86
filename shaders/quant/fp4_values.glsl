// The nibbles of MXFP4 and NVFP4 are E2M1 floats: a sign, then three bits of size. Sizes are doubled here to make
// them integers, and scales are halved.
#ifndef FP4_VALUES_GLSL
#define FP4_VALUES_GLSL

const int FP4_VALUES[8] = {0, 1, 2, 3, 4, 6, 8, 12};

// A bare exponent, biased by 127.
float mxfp4_scale(uint code) { return uintBitsToFloat(code < 2 ? 0x00200000u << code : (code - 1) << 23); }

// E4M3 without a sign; its NaN counts as zero.
float nvfp4_scale(uint code) {
    const float HALF_F16_BIAS_GAP = 128.0;
    return code == 0x7f ? 0.0 : from_f16((code & 0x7f) << 7) * HALF_F16_BIAS_GAP;
}

#endif
