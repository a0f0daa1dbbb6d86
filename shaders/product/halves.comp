// Prepares rows for the matrix kernel, which multiplies f16. Each row is scaled by a power of two that brings its
// peak near the top of f16's range, so that no value overflows and small rows keep their precision.
//
// `scales` gets what undoes that, times the norm's factor. TEAM threads take a row, and keep KEPT quads each.
//
// With CONVERT, `halves` gets the values in the order in which gemm.comp decodes the weights, so that it reads
// neighbouring bytes only: by slice, half of a run, row, and sharer; each quad in the order 0, 2, 1, 3; zeros up to
// `padded_len`.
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

#if CONVERT
const uint SHARERS = 4, OCTET = 8, BAND = SHARERS * OCTET;

// The element that belongs at this position of a row.
uint element_at(uint position) {
    uint band = position / BAND, slice = band / 2, unit = slice / w_RUNS * SHARERS + position % BAND / OCTET;
    return unit * w_UNIT < x.ne.x ? w_run_index(unit, slice % w_RUNS) * RUN + band % 2 * OCTET + position % OCTET : x.ne.x;
}

void put(uint nth, uint position, vec4 quad) {
    Addr p = advance(advance(halves, position / BAND, band_bytes), 2 * (nth * BAND + position % BAND));
    if (position < padded_len) store_u32x2(p, uvec2(packHalf2x16(quad.xz), packHalf2x16(quad.yw)));
}
#else
uint padded_len = x.ne.x;
uint element_at(uint position) { return position; }
#endif

vec4 take(Addr row, uint position, inout uint peak, inout float squares) {
    uint k = element_at(position);
    vec4 raw = load_quad(x, row, k, WIDE != 0);
    vec4 scaled = raw * norm_quad(k);
    squares += dot(raw, raw);
    peak = max(peak, peak_bits(scaled));
    return scaled;
}

void main() {
    const uint MANTISSA_BITS = 23, BIAS = 127, PEAK_EXPONENT = 14, STEP = 4 * TEAM;
    uint rows = x.ne.y * x.ne.z * x.ne.w, first = 4 * (thread % TEAM);
    uint nth = global_thread / TEAM;
    Addr row = row_of(x, nth_row(x.ne, min(nth, rows - 1)));

    uint peak = 0;
    float squares = 0.0;
    vec4 kept[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = take(row, first + i * STEP, peak, squares);
    for (uint k = first + KEPT * STEP; k < padded_len; k += STEP) take(row, k, peak, squares);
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
