// Prepares rows for the matrix kernel, which multiplies f16. Each row is scaled by a power of two that brings its
// amax near the top of f16's range, so that no value overflows and small rows keep their precision. With
// BF16_MATRICES it multiplies those, which need no scale.
//
// `scales` gets what undoes that, times the norm's factor. LANE_GROUP threads take a row, and keep KEPT quads each.
// With a prologue, that is the whole row.
//
// With CONVERT, `input_f16` gets the values in the order of slices.glsl, so that gemm.comp reads neighbouring bytes
// only: by K-block, row, and row lane, with zeros up to `padded_len`. For quantised weights, a row that is not finite
// becomes zeros with a scale of NaN, so that only a weight can spoil a sum.
// Without, the rows are weights, and the scale of one that loses values is negative.
#include "base/half_range.glsl"
#include "matmul/operands.glsl"

const uint LANE_GROUP_SUBGROUPS = max(1u, LANE_GROUP / SUBGROUP);
// A row's largest `exponent_bits`, the bits of the sum of its squares, and without CONVERT its least `floor_bits`.
shared uvec3 partials[WORKGROUP / SUBGROUP];
uint amax = 0, least = ~0u;
float squares = 0.0;

#if CONVERT
const bool SHOWS_SPECIALS = !w_IS_FLOAT;
#else
const bool SHOWS_SPECIALS = false;
#endif
// With SHOWS_SPECIALS the amax lacks this part of `exponent_bits`, so that an infinity or a NaN does not wrap to zero.
const uint WRAP = SHOWS_SPECIALS ? 2u << MANTISSA_BITS : 0;

void reduce() {
    FOR_EACH_GAP(1, LANE_GROUP / LANE_GROUP_SUBGROUPS) {
        amax = max(amax, subgroupShuffleXor(amax, gap));
        if (CONVERT == 0) least = min(least, subgroupShuffleXor(least, gap));
        if (NORM != 0) squares += subgroupShuffleXor(squares, gap);
    }
    if (LANE_GROUP_SUBGROUPS == 1) return;
    if (gl_SubgroupInvocationID == 0) partials[thread / SUBGROUP] = uvec3(amax, floatBitsToUint(squares), least);
    barrier();
    squares = 0.0;
    [[unroll]] for (uint i = 0; i < LANE_GROUP_SUBGROUPS; i++) {
        uvec3 partial = partials[thread / LANE_GROUP * LANE_GROUP_SUBGROUPS + i];
        amax = max(amax, partial.x);
        squares += uintBitsToFloat(partial.y);
        least = min(least, partial.z);
    }
}

bool is_spoilt() { return SHOWS_SPECIALS && amax >= 2 * floatBitsToUint(INFINITY); }

#if CONVERT
#include "matmul/slices.glsl"

void put(uint nth, uint position, vec4 quad) {
    Addr p = advance(advance(input_f16, position / K_BLOCK, k_block_bytes), 2 * (nth * K_BLOCK + position % K_BLOCK));
    if (position < padded_len) store_u32x2(p, is_spoilt() ? uvec2(0) : quad_operands(quad));
}
#else
uint padded_len = x.ne.x;
uint element_at(uint position) { return position; }
#endif

const uint STEP = 4 * LANE_GROUP;
uint first = 4 * (thread % LANE_GROUP);

// The first element of this thread's i-th quad. The order of a row repeats with the longest block.
uint own_start(uint i) {
    const uint PERIOD = 256;
    return STEP % PERIOD == 0 ? element_at(first) + i * STEP : element_at(first + i * STEP);
}

vec4 measured(vec4 quad) {
    [[unroll]] for (uint i = 0; i < 4; i++) amax = max(amax, exponent_bits(quad[i]) - WRAP);
    if (CONVERT == 0) least = min(least, floor_bits(quad));
    return quad;
}

// A quad of the row, and of the norm's weights.
mat2x4 fetch(Addr row, uint k) { return mat2x4(load_quad(x, row, k, WIDE != 0), norm_quad(k)); }

vec4 take(mat2x4 fetched) {
    squares += norm_part(fetched[0]);
    return measured(fetched[0] * fetched[1]);
}

#ifdef PROLOGUE_LENGTH
#include "base/lane_group.glsl"

const uint OWN_QUADS = KEPT;
#define row_sum lane_group_sum
#define row_max lane_group_max
#include "expr/row.glsl"
#endif

void main() {
    uint rows = x.ne.y * x.ne.z * x.ne.w, nth = global_thread / LANE_GROUP;
    uvec3 place = nth_row(x.ne, min(nth, rows - 1));
    Addr row = row_of(x, place);

    vec4 kept[KEPT];
#ifdef PROLOGUE_LENGTH
    fetch_row(place);
    evaluate_row(place, nth < rows);
    FOR_OWN_QUADS kept[i] = measured(own[i]);
#else
    mat2x4 fetched[KEPT];
    [[unroll]] for (uint i = 0; i < KEPT; i++) fetched[i] = fetch(row, own_start(i));
    [[unroll]] for (uint i = 0; i < KEPT; i++) kept[i] = take(fetched[i]);
    for (uint at = first + KEPT * STEP; at < padded_len; at += STEP) take(fetch(row, element_at(at)));
#endif
    reduce();
    if (nth >= rows) return;

#ifdef BF16_MATRICES
    const float power = 1.0;
#else
    float power = scale_for(amax + WRAP);
#endif
    float scale = is_spoilt() ? NAN : power * norm_factor(squares);
    if (CONVERT == 0 && loses_values(amax, least)) scale = -scale;
    if (first == 0) store_f32(advance(scales, nth, 4), scale);
#if CONVERT
    float inverse = inverse_of(power);
    [[unroll]] for (uint i = 0; i < KEPT; i++) put(nth, first + i * STEP, kept[i] * inverse);
    for (uint at = first + KEPT * STEP; at < padded_len; at += STEP) put(nth, at, take(fetch(row, element_at(at))) * inverse);
#endif
}
