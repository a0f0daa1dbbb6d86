// Matmuls with up to COLUMNS columns at a time, built for memory bandwidth.
//
// A workgroup takes a block of rows, and a lane group of LANES threads takes a row. Each thread keeps UNROLL units of
// weights in flight. With STAGED some subgroups first put the input in shared memory, as bytes with INT_DOT, while the
// others' first weights are on their way: a thread that waits for one load waits for all of its own. The norm's factor
// is a scalar, so it is applied to the sums. With FETCHES_AHEAD the next row's weights are on their way while a row's
// sums are joined.
#if INT_DOT
#extension GL_EXT_integer_dot_product : require
#endif
#define KEEPS_TO_UNITS
#define LANE_GROUP LANES
#include "base/lane_group.glsl"
#include "matmul/operands.glsl"

// Rows in work at a time. With COMBINE, CHOICES neighbouring lane groups take a row, each in another expert.
const uint LANE_GROUPS = WORKGROUP / LANES / CHOICES;
const uint STRIDE = LANES * UNROLL;
const bool HAS_BARRIERS = LANES > SUBGROUP;

uint lane = thread % LANES, my_choice = thread / LANES % CHOICES;
uint units = div_ceil(w.ne.x, w_UNIT);
Addr matrices[MATRICES];
// Past the last column that one is computed again, and not stored. So is the last row.
uint my_columns[COLUMNS];
Addr inputs[COLUMNS];
Operands extras[COLUMNS];
w_Unit weights[MATRICES][UNROLL];
float sums[MATRICES][COLUMNS];
float squares[COLUMNS];

void fetch(uint row, uint first_unit) {
    [[unroll]] for (uint m = 0; m < MATRICES; m++) {
        Addr start = advance(matrices[m], row, w.nb.y);
        // Past the row's end the last unit comes again, unused: cheaper than a branch around each load.
        [[unroll]] for (uint i = 0; i < UNROLL; i++) {
            weights[m][i] = w_fetch(start, min(first_unit + i * LANES + lane, units - 1), w.ne.x);
        }
    }
}

void fetch_row_extras(uint row, uvec2 batch) {
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) extras[c] = fetch_extras(rows_of(uvec3(my_columns[c], batch)), row);
}

#ifdef PROLOGUE_LENGTH
#include "matmul/prologue.glsl"
#endif
#if INT_DOT
#include "matmul/q8_input.glsl"
#else
#include "matmul/float_input.glsl"
#endif

#include "matmul/routing.glsl"

#if COMBINE
// By choice and row. They wait here until the end, so that no row's lane groups need keep in step.
shared float choice_results[CHOICES][COMBINED_ROWS];

// A thread takes a row.
void store_combined(uvec4 at, Operands extras) {
    float sum = 0.0;
    [[unroll]] for (uint c = 0; c < CHOICES; c++) sum += choice_results[c][thread];
    store(dst, at, finished(sum, sum, extras));
}
#endif

void main() {
    uint row_block = group, first_column = 0;
    uvec2 batch = uvec2(0), plane = uvec2(0);
#if BATCHED
    uint sweep = group;
    row_block = divmod(sweep, row_blocks);
    uvec3 place = nth_row(uvec4(1, div_ceil(dst.ne.y, COLUMNS), dst.ne.zw), sweep);
    first_column = place.x * COLUMNS;
    batch = place.yz;
#if EXPERTS && !COMBINE
    plane = choose_expert(load_index(ids, uvec4(batch, 0, 0)));
#elif !EXPERTS
    plane = shared_plane(batch);
#endif
#endif
#if COMBINE
    // Each batch is a token.
    plane = choose_expert(load_index(ids, uvec4(my_choice, batch.x, 0, 0)));
    float combine_weight = load(combine_weights, uvec4(0, my_choice, batch.x, 0));
#if CHOICE_SCALES
    float choice_scale = load(choice_scales, uvec4(0, my_choice, batch.x, 0));
#else
    const float choice_scale = 1.0;
#endif
#endif
    find_matrices(plane, matrices);
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        my_columns[c] = min(first_column + c, dst.ne.y - 1);
        inputs[c] = row_of(x, uvec3(my_columns[c], batch));
    }
    uint first_row = row_block * block_rows, end = min(first_row + block_rows, dst.ne.x);

#ifdef PROLOGUE_LENGTH
    fetch_row(uvec3(0, batch));
#else
    start_input();
#endif
    uint lane_group = thread / LANES / CHOICES, row = lane_group < LANE_GROUPS ? first_row + lane_group : end;
    // The first row of the threads that must keep in step.
    uint top = first_row + (HAS_BARRIERS ? 0 : thread / max(SUBGROUP, 1) * SUBGROUP / LANES / CHOICES);
    if (top < end) {
        fetch(min(row, end - 1), 0);
        if (COMBINE == 0) fetch_row_extras(min(row, end - 1), batch);
    }
    if (COMBINE != 0 && first_row + thread < end) fetch_row_extras(first_row + thread, batch);
    w_prepare();
#ifdef PROLOGUE_LENGTH
    finish_prologue(uvec3(0, batch), row_block == 0);
    start_input();
#endif
    finish_input();

    // Each loop is left before its loads, as a way round those would cost copies of their registers, and a wait.
    if (top < end) [[dont_unroll]] while (true) {
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            if (STAGED == 0) squares[c] = 0.0;
            [[unroll]] for (uint m = 0; m < MATRICES; m++) sums[m][c] = 0.0;
        }
#if COMBINE && BIASED
        float bias = load_bias(biases, min(row, end - 1));
#endif
        [[dont_unroll]] for (uint first_unit = 0;;) {
            [[unroll]] for (uint i = 0; i < UNROLL; i++) {
                uint unit = first_unit + i * LANES + lane;
                if (unit < units && (!HAS_BARRIERS || row < end)) accumulate(i, unit);
            }
            first_unit += STRIDE;
            if (first_unit >= units) break;
            fetch(min(row, end - 1), first_unit);
        }
        if (FETCHES_AHEAD != 0 && top + LANE_GROUPS < end) fetch(min(row + LANE_GROUPS, end - 1), 0);
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            float factor = norm_factor(NORM != 0 && STAGED == 0 ? lane_group_sum(squares[c]) : squares[c]);
            [[unroll]] for (uint m = 0; m < MATRICES; m++) sums[m][c] = lane_group_sum(sums[m][c]) * factor;
#if COMBINE && BIASED
            sums[0][c] += bias;
#endif
#if COMBINE
            if (lane == 0 && row < end) choice_results[my_choice][row - first_row] = checked(sums[0][c]) * choice_scale * combine_weight;
#else
            if (lane == 0 && row < end && first_column + c < dst.ne.y) {
                store_result(uvec4(row, my_columns[c], batch), finished(sums[0][c], sums[MATRICES - 1][c], extras[c]));
            }
#endif
        }
        top += LANE_GROUPS;
        row += LANE_GROUPS;
        if (top >= end) break;
        if (FETCHES_AHEAD == 0) fetch(min(row, end - 1), 0);
        if (COMBINE == 0) fetch_row_extras(min(row, end - 1), batch);
    }
#if COMBINE
    barrier();
    if (first_row + thread < end) store_combined(uvec4(first_row + thread, 0, batch), extras[0]);
#endif
    finish_results();
}
