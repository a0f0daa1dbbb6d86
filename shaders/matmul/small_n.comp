// Matmuls with up to eight columns on cooperative matrices, with no phase before them to convert the input.
//
// Each subgroup takes SPAN elements of the row length. It scales that much of every column into f16 and keeps it in
// registers, while the workgroup's block of rows passes by a matrix at a time. The subgroups' sums meet in shared
// memory. With SPLIT_K a row is longer than one workgroup's spans, and the last workgroup to finish joins the K-splits.
#if WHOLE_STEPS
#define KEEPS_TO_UNITS
#endif
#if EMULATED
// Unrolled, this kernel takes a CPU driver half a minute to build.
#define unroll dont_unroll
#endif
#define LANE_GROUP SUBGROUP
#include "base/half_range.glsl"
#include "base/matrix.glsl"
#include "base/mailbox.glsl"
#include "base/lane_group.glsl"
#include "matmul/operands.glsl"

const uint COLUMNS = 8, TILES_M = 1, STEPS = SPAN / 4 / w_UNIT;
#include "matmul/gemm_weights.glsl"

// With a gate, the second half of a matrix is the gate's, for the same rows.
const uint TILE_ROWS = MMA_DIM / MATRICES, RESULTS = TILE_ROWS * COLUMNS;
const uint MY_RESULTS = (RESULTS + WORKGROUP - 1) / WORKGROUP;

// A subgroup's own region, counted in octets of f16, first holds a pass of its input: a quad from each thread for each
// column. Then it holds two matrices of sums in turn. The padding spreads columns over the banks.
// In an unknown layout half of each operand's registers go to columns that are not there, so the last pass stays in the
// region, and the sums lie after it.
const uint PASSES = SPAN / 4 / SUBGROUP, PASS_K_BLOCKS = 4 * SUBGROUP / K_BLOCK;
const uint INPUT_PITCH = SUBGROUP / 2 + (KNOWN_LAYOUT != 0 ? 4 : 1), SUM_PITCH = MMA_DIM / 4 + 1;
const uint FIRST_SUM = KNOWN_LAYOUT != 0 ? 0 : COLUMNS * INPUT_PITCH;
const uint REGION = max((KNOWN_LAYOUT != 0 ? COLUMNS : MMA_DIM) * INPUT_PITCH, FIRST_SUM + 2 * MMA_DIM * SUM_PITCH);
shared uvec4 regions[SUBGROUPS * REGION];
// What a subgroup divided a column by, and the sum of its squares.
shared float column_scales[SUBGROUPS][COLUMNS], column_squares[SUBGROUPS][COLUMNS];
#if ROW_SCALES
// What a subgroup divided each row of a matrix by, for two matrices in turn. Negative where that loses values.
shared float row_scales[SUBGROUPS][2][MMA_DIM];
#endif

uint my_region = my_subgroup * REGION, my_span, end_row;
Addr matrices[MATRICES];
vec4 raw_input[COLUMNS][PASSES], norm_input[PASSES];
Operands next_extras[MY_RESULTS];
#if KNOWN_LAYOUT
uvec4 input_fragments[SPAN / K_BLOCK];
#else
const uint PASS_MATRICES = 4 * SUBGROUP / MMA_DIM, HELD_MATRICES = (PASSES - 1) * PASS_MATRICES;
FragmentB input_fragments[max(HELD_MATRICES, 1)];

FragmentB from_region(uint nth) {
    FragmentB matrix;
    LOAD_B(matrix, regions, my_region + nth * MMA_DIM / OCTET, INPUT_PITCH, COLUMN_MAJOR);
    return matrix;
}

FragmentB input_fragment(uint nth) {
    if (nth < HELD_MATRICES) return input_fragments[nth];
    return from_region(nth - HELD_MATRICES);
}
#endif

// Columns past the end repeat the last one, and are not stored.
uvec3 column_at(uint column) { return uvec3(min(column, dst.ne.y - 1), 0, 0); }

void fetch_input() {
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        uint k = element_at(my_span * SPAN + 4 * (pass * SUBGROUP + lane));
        norm_input[pass] = norm_quad(k);
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            raw_input[c][pass] = load_quad(x, row_of(x, column_at(c)), k, WIDE != 0);
        }
    }
}

// Finds the columns' scales and squares. The sum of a column's sizes, with the norm's weights, stands in for its amax.
// With KNOWN_LAYOUT the weights are applied here. That is faster on NVIDIA, but would cost RDNA3 a wave.
void measure_input() {
    const uint FACTS = NORM != 0 ? 2 * COLUMNS : COLUMNS;
    float facts[2 * COLUMNS + 1];
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        facts[c] = facts[COLUMNS + c] = 0.0;
        [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
            vec4 raw = raw_input[c][pass];
#if KNOWN_LAYOUT
            vec4 scaled = raw * norm_input[pass];
            raw_input[c][pass] = scaled;
            facts[c] += (abs(scaled.x) + abs(scaled.y)) + (abs(scaled.z) + abs(scaled.w));
#else
            [[unroll]] for (uint i = 0; i < 4; i++) facts[c] = fma(abs(raw[i]), abs(norm_input[pass][i]), facts[c]);
#endif
            facts[COLUMNS + c] += norm_part(raw);
        }
    }
    LANE_GROUP_SUMS(facts, FACTS)
    [[unroll]] for (uint i = 0; i < (FACTS + LANE_GROUP - 1) / LANE_GROUP; i++) {
        uint nth = i * LANE_GROUP + group_lane;
        if (nth < COLUMNS) column_scales[my_subgroup][nth] = scale_under(facts[i]);
        else if (nth < FACTS) column_squares[my_subgroup][nth - COLUMNS] = facts[i];
    }
    subgroup_sync();
}

uvec2 converted[COLUMNS][PASSES];

// Turns a pass of `converted` into matrices.
void load_fragments(uint pass) {
    [[unroll]] for (uint n = 0; n < 2 * COLUMNS; n++) {
        regions[my_region + n / 2 * INPUT_PITCH + lane / 2][2 * (lane % 2) + n % 2] = converted[n / 2][pass][n % 2];
    }
    subgroup_sync();
#if KNOWN_LAYOUT
    [[unroll]] for (uint k_block = 0; k_block < PASS_K_BLOCKS; k_block++) {
        input_fragments[pass * PASS_K_BLOCKS + k_block] =
            regions[my_region + lane / THREADS_PER_ROW * INPUT_PITCH + k_block * THREADS_PER_ROW + row_lane];
    }
#else
    [[unroll]] for (uint i = 0; i < PASS_MATRICES; i++) {
        if (pass + 1 < PASSES) input_fragments[pass * PASS_MATRICES + i] = from_region(i);
    }
#endif
    subgroup_sync();
}

void convert_input() {
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        float inverse = inverse_of(column_scales[my_subgroup][c]);
        [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
#if KNOWN_LAYOUT
            vec4 scaled = raw_input[c][pass] * inverse;
#else
            precise vec4 scaled = raw_input[c][pass] * norm_input[pass] * inverse;
#endif
            converted[c][pass] = quad_operands(scaled);
        }
    }
    SPELT_OUT(PASSES, load_fragments)
}

uint my_unit(uint step) { return (my_span * STEPS + step) * THREADS_PER_ROW + row_lane; }

// The row within the tile, and the column.
uvec2 my_result(uint i) {
    uint nth = min(i * WORKGROUP + thread, RESULTS - 1);
    return uvec2(nth % TILE_ROWS, nth / TILE_ROWS);
}

// Rows past the end repeat the last one, and are not stored.
void fetch_tile(uint top) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uint row = min(top + r * ROWS_AT_ONCE % TILE_ROWS + lane / THREADS_PER_ROW, end_row - 1);
        weight_rows[r] = advance(matrices[r * ROWS_AT_ONCE / TILE_ROWS], row, w.nb.y);
        weight_factors[r] = 1.0;
    }
    [[unroll]] for (uint step = 0; step < STEPS; step++) fetch_weights(step, my_unit(step));
    // Loads share their wait, so a later one would wait for the next tile's weights.
    [[unroll]] for (uint i = 0; i < MY_RESULTS; i++) {
        uvec2 at = my_result(i);
        if (SPLIT_K == 0) next_extras[i] = fetch_extras(rows_of(column_at(at.y)), min(top + at.x, end_row - 1));
    }
}

#if ROW_SCALES
// Fits this subgroup's span of each row of bf16 into f16. It looks at the bits, as decoded values would fill the
// registers.
void scale_rows(uint turn) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uint amax = 0, least = ~0u;
        [[unroll]] for (uint n = 0; n < 2 * STEPS; n++) {
            uvec4 pairs = words(weights[n / 2][r].piece[n % 2]);
            vec4 low = uintBitsToFloat(pairs << 16), high = uintBitsToFloat(pairs & 0xffff0000u);
            amax = max(amax, exponent_bits(mat2x4(low, high)));
            least = min(least, min(floor_bits(low), floor_bits(high)));
        }
        FOR_EACH_GAP(1, THREADS_PER_ROW) amax = max(amax, shuffle_xor(amax, gap)), least = min(least, shuffle_xor(least, gap));
        float scale = scale_for(amax);
        weight_factors[r] = inverse_of(scale);
        if (row_lane == 0) {
            row_scales[my_subgroup][turn][r * ROWS_AT_ONCE + lane / THREADS_PER_ROW] = loses_values(amax, least) ? -scale : scale;
        }
    }
}
#endif

Accumulator multiply() {
    Accumulator sums = no_sums();
    [[unroll]] for (uint slice = 0; slice < STEPS * w_RUNS; slice++) {
        decode_run(slice / w_RUNS, my_unit(slice / w_RUNS), slice % w_RUNS);
#if KNOWN_LAYOUT
        [[unroll]] for (uint q = 0; q < 4; q++) {
            uvec4 octet = input_fragments[2 * slice + q / 2];
            sums = multiply_add(decoded_a(0, q), input_b(octet, octet, q), sums);
        }
#else
        [[unroll]] for (uint n = 0; n < 2 * K_BLOCK / MMA_DIM; n++) {
            if (n * MMA_DIM % K_BLOCK == 0) stage_weights(n * MMA_DIM / K_BLOCK);
            sums = multiply_add(staged_a(0, n * MMA_DIM % K_BLOCK / OCTET),
                                 input_fragment(2 * slice * K_BLOCK / MMA_DIM + n), sums);
        }
#endif
    }
    return sums;
}

uint sums_start(uint subgroup, uint turn) { return subgroup * REGION + FIRST_SUM + turn * MMA_DIM * SUM_PITCH; }

// What holds for a column in every tile, over this workgroup's spans.
struct Column {
    float squares;
    bool is_finite;
};

Column column_of(uint column) {
    vec2 both = vec2(0);
    [[unroll]] for (uint subgroup = 0; subgroup < SUBGROUPS; subgroup++) {
        both.x = max(both.x, column_scales[subgroup][column]);
        if (NORM != 0) both.y += column_squares[subgroup][column];
    }
    return Column(both.y, both.x < scale_under(INFINITY));
}

// The matmul, the gate's, and the input's squares, over this workgroup's spans. `is_lost` says that a weight did not
// fit in f16: see matmul/exact.glsl.
vec3 totals_of(uvec2 at, uint turn, Column column, out bool is_lost) {
    vec3 totals = vec3(0, 0, column.squares);
    // For each matrix, a total under which the values that its row has lost would show.
    vec2 faint = vec2(0);
    uint first = sums_start(0, turn) + at.y * SUM_PITCH + at.x / 4;
    [[unroll]] for (uint subgroup = 0; subgroup < SUBGROUPS; subgroup++) {
        float scale = column_scales[subgroup][at.y];
        [[unroll]] for (uint m = 0; m < MATRICES; m++) {
            float sum = uintBitsToFloat(regions[first + (subgroup * REGION + m * TILE_ROWS / 4)][at.x % 4]);
#if ROW_SCALES
            float row_scale = row_scales[subgroup][turn][m * TILE_ROWS + at.x];
            totals[m] += unscaled(sum, abs(row_scale), scale);
            faint[m] = fma(max(-row_scale, 0.0), scale, faint[m]);
#else
            totals[m] = fma(sum * (1.0 / w_F16_SCALE), scale, totals[m]);
#endif
        }
    }
    is_lost = ROW_SCALES != 0 ? any(lessThan(abs(totals.xy), faint))
                              : MAY_NOT_FIT != 0 && column.is_finite && !(is_finite(totals.x) && is_finite(totals.y));
    return totals;
}

void store_result(uint row, uint column, vec3 totals, Operands extras) {
    float factor = norm_factor(totals.z);
    store(dst, uvec4(row, column, 0, 0), finished(totals.x * factor, totals.y * factor, extras));
}

#if SPLIT_K
// What a K-split posts of a result: the matrices' totals, and then the squares.
const uint POSTED = MATRICES + NORM;
uint posted_total(uint nth) { return nth < MATRICES ? nth : 2; }

Addr slot_of(uvec2 at, uint k_split, uint nth) {
    return advance(advance(mailbox, (k_split * POSTED + nth) * COLUMNS + at.y, 4 * dst.ne.x), at.x, 4);
}

void reduce_k_splits(uint first_row) {
    // Results whose loads are in flight together.
    const uint BATCH = 2, PARTS = K_SPLITS * POSTED;
    uint rows = end_row - first_row, count = rows * dst.ne.y;
    for (uint first = thread; first < count; first += BATCH * WORKGROUP) {
        uvec2 at[BATCH];
        uint mail[BATCH * PARTS];
        Operands extras[BATCH];
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            at[i].y = min(first + i * WORKGROUP, count - 1);
            at[i].x = first_row + divmod(at[i].y, rows);
            extras[i] = fetch_extras(rows_of(uvec3(at[i].y, 0, 0)), at[i].x);
        }
        [[unroll]] for (uint n = 0; n < BATCH * PARTS; n++) {
            mail[n] = first + n / PARTS * WORKGROUP < count ? EMPTY_SLOT : as_mail(0.0);
        }
#define PART_SLOT(n) slot_of(at[n / PARTS], n % PARTS / POSTED, n % POSTED)
        COLLECT(mail, BATCH * PARTS, PART_SLOT)
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            vec3 totals = vec3(0);
            [[unroll]] for (uint n = 0; n < PARTS; n++) totals[posted_total(n % POSTED)] += from_mail(mail[i * PARTS + n]);
            if (first + i * WORKGROUP < count) store_result(at[i].x, at[i].y, totals, extras[i]);
        }
    }
}
#endif

// Stores a result, or this workgroup's K-split of it.
void deliver(uint row, uint column, uint k_split, vec3 totals, Operands extras) {
#if SPLIT_K
    [[unroll]] for (uint nth = 0; nth < POSTED; nth++) post(slot_of(uvec2(row, column), k_split, nth), totals[posted_total(nth)]);
#else
    store_result(row, column, totals, extras);
#endif
}

#if MAY_NOT_FIT
#include "matmul/exact.glsl"

vec4 exact_input(uint column, uint unit, uint run, uint quad) {
    uint k = w_run_index(unit, run) * RUN + 4 * quad;
    return load_quad(x, row_of(x, column_at(column)), k, WIDE != 0) * norm_quad(k);
}

// Does this thread's i-th result again, in each tile that has a bit in `tiles`.
void redo_results(uint i, uint64_t tiles, uint first_row, uint k_split) {
    const uint SPLIT_UNITS = SUBGROUPS * SPAN / w_UNIT;
    uvec2 at = my_result(i);
    [[dont_unroll]] for (uint row = first_row + at.x; tiles != 0; row += TILE_ROWS, tiles >>= 1) {
        if ((tiles & 1) == 0) continue;
        vec3 totals = vec3(0);
        [[dont_unroll]] for (uint m = 0; m < MATRICES; m++) {
            Addr start = advance(m == 0 ? matrices[0] : matrices[MATRICES - 1], row, w.nb.y);
            totals.y = exact_sum(start, at.y, k_split * SPLIT_UNITS, min((k_split + 1) * SPLIT_UNITS, units));
            if (m == 0) totals.x = totals.y;
        }
        totals.z = column_of(at.y).squares;
        deliver(row, at.y, k_split, totals, fetch_extras(rows_of(column_at(at.y)), row));
    }
}
#endif

// For each of this thread's results: a bit for each tile in which it must be done again, and its column.
uint64_t lost_tiles[MY_RESULTS];
Column columns[MY_RESULTS];

void finish_result(uint i, uint first_row, uint top, uint turn, uint k_split, Operands extras[MY_RESULTS]) {
    uvec2 at = my_result(i);
    if (i * WORKGROUP + thread >= RESULTS || top + at.x >= end_row || at.y >= dst.ne.y) return;
    if (top == first_row) columns[i] = column_of(at.y);
    bool is_lost;
    vec3 totals = totals_of(at, turn, columns[i], is_lost);
    if (is_lost) lost_tiles[i] |= uint64_t(1) << ((top - first_row) / TILE_ROWS);
    else deliver(top + at.x, at.y, k_split, totals, extras[i]);
}

void main() {
    uint row_block = group / K_SPLITS, k_split = group % K_SPLITS, first_row = row_block * block_rows;
    my_span = k_split * SUBGROUPS + my_subgroup;
    end_row = min(first_row + block_rows, dst.ne.x);
    find_matrices(uvec2(0), matrices);
    fetch_input();
    // Only LIGHT weights have room in registers beside the unconverted input.
    if (LIGHT != 0) fetch_tile(first_row);
    w_prepare();
    measure_input();
    convert_input();
    if (LIGHT == 0) fetch_tile(first_row);

    [[unroll]] for (uint i = 0; i < MY_RESULTS; i++) lost_tiles[i] = 0;
    [[dont_unroll]] for (uint top = first_row, turn = 0; top < end_row; top += TILE_ROWS, turn ^= 1) {
        Operands extras[MY_RESULTS] = next_extras;
#if ROW_SCALES
        scale_rows(turn);
#endif
        Accumulator sums = multiply();
        fetch_tile(top + TILE_ROWS);
        STORE_SUMS(sums, regions, sums_start(my_subgroup, turn), SUM_PITCH, COLUMN_MAJOR);
        barrier();
#define FINISH_RESULT(i) finish_result(min(uint(i), MY_RESULTS - 1), first_row, top, turn, k_split, extras)
        SPELT_OUT(MY_RESULTS, FINISH_RESULT)
    }
#if MAY_NOT_FIT
    [[dont_unroll]] for (uint i = 0; i < MY_RESULTS; i++) {
        // An index that is not a constant would keep the array in memory.
        uint64_t tiles = lost_tiles[0];
        [[unroll]] for (uint other = 1; other < MY_RESULTS; other++) tiles = other == i ? lost_tiles[other] : tiles;
        redo_results(i, tiles, first_row, k_split);
    }
#endif
#if SPLIT_K
    if (posts_last(advance(counters, row_block, 4), K_SPLITS)) reduce_k_splits(first_row);
#endif
}
