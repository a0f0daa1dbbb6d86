// Prepares rows for the matrix kernel, which multiplies f16. Each row is scaled by a power of two that brings its
// peak near the top of f16's range, so that no value overflows and small rows keep their precision.
//
// `scales` gets what undoes that, times the norm's factor. TEAM threads take a row, and keep KEPT quads each.
//
// With CONVERT, `halves` gets the values in the order of slices.glsl, so that gemm.comp reads neighbouring bytes only:
// by band, row, and sharer, with zeros up to `padded_len`. For quantised weights, a row that is not finite becomes
// zeros with a scale of NaN, so that only a weight can spoil a sum.
// Without, the rows are weights, and the scale of one that loses values is negative.
#include "base/half_range.glsl"
#include "product/operands.glsl"

const uint TEAM_SUBGROUPS = max(1u, TEAM / SUBGROUP);
// A row's largest `exponent_bits`, its `remark`, and the bits of the sum of its squares.
shared uvec3 partials[WORKGROUP / SUBGROUP];

// With CONVERT, zero for a row that is to become NaN. Without, the least `floor_bits`.
uint peak = 0, remark = ~0u;
float squares = 0.0;

void reduce() {
    FOR_EACH_GAP(1, TEAM / TEAM_SUBGROUPS) {
        peak = max(peak, subgroupShuffleXor(peak, gap));
        remark = min(remark, subgroupShuffleXor(remark, gap));
        if (NORM != 0) squares += subgroupShuffleXor(squares, gap);
    }
    if (TEAM_SUBGROUPS == 1) return;
    if (gl_SubgroupInvocationID == 0) partials[thread / SUBGROUP] = uvec3(peak, remark, floatBitsToUint(squares));
    barrier();
    squares = 0.0;
    [[unroll]] for (uint i = 0; i < TEAM_SUBGROUPS; i++) {
        uvec3 partial = partials[thread / TEAM * TEAM_SUBGROUPS + i];
        peak = max(peak, partial.x);
        remark = min(remark, partial.y);
        squares += uintBitsToFloat(partial.z);
    }
}

#if CONVERT
#include "product/slices.glsl"

void put(uint nth, uint position, vec4 quad) {
    Addr p = advance(advance(halves, position / BAND, band_bytes), 2 * (nth * BAND + position % BAND));
    if (position < padded_len) store_u32x2(p, remark != 0 ? quad_halves(quad) : uvec2(0));
}
#else
uint padded_len = x.ne.x;
uint element_at(uint position, uint len) { return position; }
#endif

vec4 take(Addr row, uint position) {
    uint k = element_at(position, x.ne.x);
    vec4 raw = load_quad(x, row, k, WIDE != 0);
    vec4 scaled = raw * norm_quad(k);
    squares += norm_part(raw);
    peak = max(peak, exponent_bits(scaled));
#if CONVERT
    // Quartered, so that finite values cannot overflow.
    if (!w_IS_FLOAT && !is_finite(dot(scaled, vec4(0.25)))) remark = 0;
#else
    remark = min(remark, floor_bits(scaled));
#endif
    return scaled;
}

void main() {
    const uint STEP = 4 * TEAM;
    uint rows = x.ne.y * x.ne.z * x.ne.w, first = 4 * (thread % TEAM);
    uint nth = global_thread / TEAM;
    Addr row = row_of(x, nth_row(x.ne, min(nth, rows - 1)));

    vec4 kept[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = take(row, first + i * STEP);
    for (uint k = first + KEPT * STEP; k < padded_len; k += STEP) take(row, k);
    reduce();
    if (nth >= rows) return;

    float scale = scale_for(peak) * norm_factor(squares);
    if (CONVERT != 0 && remark == 0) scale = NAN;
    if (CONVERT == 0 && loses_values(peak, remark)) scale = -scale;
    if (first == 0) store_f32(advance(scales, nth, 4), scale);
#if CONVERT
    float inverse = inverse_of(scale_for(peak));
    [[unroll]] for (uint i = 0; i < KEPT; i++) put(nth, first + i * STEP, kept[i] * inverse);
    for (uint k = first + KEPT * STEP; k < padded_len; k += STEP) put(nth, k, take(row, k) * inverse);
#endif
}
