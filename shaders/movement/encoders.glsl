// `encode` for each FORMAT: writes this thread's part of `block`. The files in quant/ describe the layouts.
// Scales and roundings are those that ggml defines for each format, so that both sides write the same bytes.

// A byte of nibbles holds elements half a span apart, so a thread takes four from each half.
const bool IN_ORDER = FORMAT == TYPE_Q1_0 || FORMAT == TYPE_Q2_0 || FORMAT == TYPE_Q8_0;
const uint SPAN = IN_ORDER ? 8 : FORMAT == TYPE_NVFP4 ? 16 : 32;

uint first_in_block() { return group_lane / (SPAN / 8) * SPAN + group_lane % (SPAN / 8) * 4; }

float largest(vec4 low, vec4 high) {
    vec4 both = max(low, high);
    return max(max(both.x, both.y), max(both.z, both.w));
}

float quad_extreme(vec4 q) { return larger_in_size(larger_in_size(q.x, q.y), larger_in_size(q.z, q.w)); }

// The block's first element of the greatest size, with its sign.
float block_extreme(vec4 low, vec4 high) {
    return larger_in_size(lane_group_extreme(quad_extreme(low)), lane_group_extreme(quad_extreme(high)));
}

void put_nibbles(uint offset, uvec4 low, uvec4 high) {
    put32(offset + 4 * group_lane, pack_fields((low & 0xfu) | ((high & 0xfu) << 4), 8));
}

#if FORMAT == TYPE_Q8_0
void encode(vec4 low, vec4 high) {
    const float LIMIT = 127.0;
    float size = lane_group_max(largest(abs(low), abs(high)));
    float factor = size == 0.0 ? 0.0 : quotient(LIMIT, size);
    put_half(0, quotient(size, LIMIT));
    put32(2 + 8 * group_lane, pack_fields(uvec4(ivec4(nearest_even(low * factor))) & 0xffu, 8));
    put32(6 + 8 * group_lane, pack_fields(uvec4(ivec4(nearest_even(high * factor))) & 0xffu, 8));
}

#elif FORMAT == TYPE_Q4_0 || FORMAT == TYPE_Q4_1 || FORMAT == TYPE_Q5_0 || FORMAT == TYPE_Q5_1
const bool FIVE_BITS = FORMAT == TYPE_Q5_0 || FORMAT == TYPE_Q5_1;
const float LEVELS = FIVE_BITS ? 32.0 : 16.0;

uvec4 levels(vec4 values, float bias, float factor, float middle) {
    precise vec4 level = (values - bias) * factor + (middle + 0.5);
    return uvec4(clamp(level, 0.0, LEVELS - 1.0));
}

void encode(vec4 low, vec4 high) {
#if FORMAT == TYPE_Q4_1 || FORMAT == TYPE_Q5_1
    const uint HEAD = 4;
    const float MIDDLE = 0.0;
    float bias = -lane_group_max(largest(-low, -high));
    float scale = quotient(lane_group_max(largest(low, high)) - bias, LEVELS - 1.0);
    put_half(2, bias);
#else
    const uint HEAD = 2;
    const float MIDDLE = LEVELS / 2.0;
    float bias = 0.0, scale = block_extreme(low, high) * (-1.0 / MIDDLE);
#endif
    put_half(0, scale);
    float factor = inverse_or_zero(scale);
    uvec4 first = levels(low, bias, factor, MIDDLE), second = levels(high, bias, factor, MIDDLE);
    put_nibbles(FIVE_BITS ? HEAD + 4 : HEAD, first, second);
    if (FIVE_BITS) {
        uint tops = lane_group_or((pack_fields(first >> 4, 1) | (pack_fields(second >> 4, 1) << 16)) << (4 * group_lane));
        if (group_lane == 0) put32(HEAD, tops);
    }
}

#elif FORMAT == TYPE_IQ4_NL
#include "movement/iq4_codes.glsl"

// The extreme element gets the extreme code; the scale is then a least-squares fit, weighted by each element's square.
void encode(vec4 low, vec4 high) {
    float extreme = block_extreme(low, high);
    bool blank = abs(extreme) < NEGLIGIBLE;
    float factor = blank ? 0.0 : quotient(1.0, quotient(extreme, float(IQ4_VALUES[0])));
    vec4 first, second;
    uvec4 first_codes = iq4_codes(low * factor, first), second_codes = iq4_codes(high * factor, second);
    put_nibbles(2, first_codes, second_codes);
    float match = lane_group_sum(dot(low * low * first, low) + dot(high * high * second, high));
    float weight = lane_group_sum(dot(low * low * first, first) + dot(high * high * second, second));
    put_half(0, blank ? 0.0 : match / weight);
}

#elif FORMAT == TYPE_MXFP4 || FORMAT == TYPE_NVFP4
#include "quant/fp4_values.glsl"

// A tie goes to the smaller size, and zero has no sign.
uvec4 nearest(vec4 values, float scale) {
    uvec4 codes = uvec4(0);
    [[unroll]] for (uint code = 1; code < 8; code++) {
        codes += uvec4(greaterThan(abs(values), vec4(0.5 * float(FP4_VALUES[code - 1] + FP4_VALUES[code]) * scale)));
    }
    return scale == 0.0 ? uvec4(0) : codes | (uvec4(lessThan(values, vec4(0))) * min(codes, 1u) << 3);
}

void encode(vec4 low, vec4 high) {
    float size = largest(abs(low), abs(high));
#if FORMAT == TYPE_MXFP4
    // The largest value, 6, has an exponent of 2.
    uint code = max(floatBitsToUint(lane_group_max(size)) >> 23, 2u) - 2;
    if (group_lane == 0) put8(0, code);
    put_nibbles(1, nearest(low, mxfp4_scale(code)), nearest(high, mxfp4_scale(code)));
#else
    // ggml rounds this scale's ties up, keeps subnormals from carrying, and jumps to the largest from the top exponent.
    const uint TOP_EXPONENT = 15 << 3, LARGEST = 0x7e, BIAS_GAP = (127 - 7) << 3;
    float ideal = quotient(max(size, shuffle_xor(size, 1)), 6.0);
    uint code = ((floatBitsToUint(ideal) + (1u << 19)) >> 20) - BIAS_GAP;
    code = ideal < 1.0 / 64.0 ? min(uint(ideal * 512.0 + 0.5), 7u) : code >= TOP_EXPONENT ? LARGEST : code;
    if (group_lane % 2 == 0) put8(group_lane / 2, code);
    put_nibbles(4, nearest(low, nvfp4_scale(code)), nearest(high, nvfp4_scale(code)));
#endif
}

#elif FORMAT == TYPE_Q2_0
uint pairs(vec4 scaled) {
    return pack_fields(uvec4(greaterThan(scaled, vec4(-0.5))) + uvec4(greaterThanEqual(scaled, vec4(0.5))), 2);
}

void encode(vec4 low, vec4 high) {
    float scale = lane_group_max(largest(abs(low), abs(high))), factor = inverse_or_zero(scale);
    put_half(0, scale);
    put16(2 + 2 * group_lane, pairs(low * factor) | (pairs(high * factor) << 8));
}

#elif FORMAT == TYPE_TQ1_0 || FORMAT == TYPE_TQ2_0
// A byte's elements are far apart, so each is read again by the thread that needs it.
uint trit(uint column, float factor) {
    float scaled = load(src, source, column) * factor;
    return uint(scaled > -0.5) + uint(scaled >= 0.5);
}

#if FORMAT == TYPE_TQ2_0
const uint CODE_BYTES = 64;

uint code_byte(uint nth, float factor) {
    uvec4 trits;
    [[unroll]] for (uint i = 0; i < 4; i++) trits[i] = trit(nth / 32 * 128 + nth % 32 + 32 * i, factor);
    return pack_fields(trits, 2);
}
#else
const uint CODE_BYTES = 52;

uint code_byte(uint nth, float factor) {
    const uint DIGITS = 5, NUMBERS = 243;
    // The first byte of this one's stretch, how many bytes that has, and how many digits each of them holds.
    uvec3 stretch = nth < 32 ? uvec3(0, 32, DIGITS) : nth < 48 ? uvec3(32, 16, DIGITS) : uvec3(48, 4, DIGITS - 1);
    uint first = DIGITS * stretch.x + nth - stretch.x, number = 0;
    [[unroll]] for (uint i = 0; i < DIGITS; i++) {
        number = 3 * number + (i < stretch.z ? trit(first + i * stretch.y, factor) : 0);
    }
    return div_ceil(256 * number, NUMBERS);
}
#endif

void encode(vec4 low, vec4 high) {
    float scale = lane_group_max(largest(abs(low), abs(high))), factor = inverse_or_zero(scale);
    put_half(CODE_BYTES, scale);
    uint nth = 2 * group_lane;
    if (nth < CODE_BYTES) put16(nth, code_byte(nth, factor) | (code_byte(nth + 1, factor) << 8));
}

#elif FORMAT == TYPE_Q1_0
uint signs(vec4 values) { return pack_fields(uvec4(greaterThanEqual(values, vec4(0))), 1); }

void encode(vec4 low, vec4 high) {
    put8(2 + group_lane, signs(low) | (signs(high) << 4));
    if (group_lane != 0) return;
    // In order, because another order would now and then round to a neighbouring f16.
    precise float total = 0.0;
    for (uint column = 0; column < BLOCK_LEN; column++) total += abs(load(src, source, column));
    put_half(0, total / float(BLOCK_LEN));
}
#endif
