// Prepares rows for the matrix kernel, which multiplies f16. Each row is scaled by a power of two that brings its
// peak near the top of f16's range, so that no value overflows and small rows keep their precision.
//
// `scales` gets what undoes that, times the norm's factor. With CONVERT, `halves` gets the values, each quad in the
// order 0, 2, 1, 3, in which weights decode most cheaply. TEAM threads take a row, and keep KEPT quads each.
#include "product/operands.glsl"

const uint TEAM_SUBGROUPS = max(1u, TEAM / SUBGROUP);
shared uvec2 partials[WORKGROUP / SUBGROUP];

void reduce(inout uint peak, inout float squares) {
    [[unroll]] for (uint gap = min(TEAM, SUBGROUP) / 2; gap > 0; gap /= 2) {
        peak = max(peak, subgroupShuffleXor(peak, gap));
        if (NORM != 0) squares += subgroupShuffleXor(squares, gap);
    }
    if (TEAM_SUBGROUPS == 1) return;
    if (gl_SubgroupInvocationID == 0) partials[thread / SUBGROUP] = uvec2(peak, floatBitsToUint(squares));
    barrier();
    squares = 0.0;
    [[unroll]] for (uint i = 0; i < TEAM_SUBGROUPS; i++) {
        uvec2 partial = partials[thread / TEAM * TEAM_SUBGROUPS + i];
        peak = max(peak, partial.x);
        squares += uintBitsToFloat(partial.y);
    }
}

vec4 take(Addr row, uint k, inout uint peak, inout float squares) {
    vec4 raw = load_quad(x, row, k, WIDE != 0);
    vec4 scaled = raw * norm_quad(k);
    squares += dot(raw, raw);
    peak = max(peak, peak_bits(scaled));
    return scaled;
}

#if CONVERT
void put(uint nth, uint k, vec4 quad) {
    Addr p = advance(advance(halves, nth, 2 * padded_len), k, 2);
    if (k < padded_len) store_u32x2(p, uvec2(packHalf2x16(quad.xz), packHalf2x16(quad.yw)));
}
#endif

void main() {
    const uint MANTISSA_BITS = 23, BIAS = 127, PEAK_EXPONENT = 14, STEP = 4 * TEAM;
    uint rows = x.ne.y * x.ne.z * x.ne.w, first = 4 * (thread % TEAM);
    uint nth = global_thread / TEAM;
    Addr row = row_of(x, nth_row(x.ne, min(nth, rows - 1)));

    uint peak = 0;
    float squares = 0.0;
    vec4 kept[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = take(row, first + i * STEP, peak, squares);
    for (uint k = first + KEPT * STEP; k < x.ne.x; k += STEP) take(row, k, peak, squares);
    reduce(peak, squares);
    if (nth >= rows) return;

    // The biased exponent of the scale, such that it and its inverse are both normal numbers.
    uint exponent = clamp(peak >> MANTISSA_BITS, PEAK_EXPONENT + 1, 2 * BIAS) - PEAK_EXPONENT;
    if (first == 0) store_f32(advance(scales, nth, 4), uintBitsToFloat(exponent << MANTISSA_BITS) * norm_factor(squares));
#if CONVERT
    float inverse = uintBitsToFloat((2 * BIAS - exponent) << MANTISSA_BITS);
    [[unroll]] for (uint i = 0; i < KEPT; i++) put(nth, first + i * STEP, kept[i] * inverse);
    for (uint k = first + KEPT * STEP; k < padded_len; k += STEP) put(nth, k, take(row, k, peak, squares) * inverse);
#endif
}
