// Attention for many tokens, on cooperative matrices.
//
// Each subgroup has MMA_DIM rows. Keys and values pass through shared memory TILE at a time, while the next tile's loads
// are in flight.
// With STAGGERED the values are staged while the keys are multiplied, and the other way round. The matrix units then
// never wait for staging, but half as many bytes are in flight.
//
// Large heads are cut into SLICES: that many neighbouring subgroups have the same rows, and each holds a slice of the
// queries and of the results.
//
// The matrices multiply f16. Queries and weights are scaled to fit, each row by itself. Keys and values are shared by
// rows that may mask them, so they are not: attention/exact.glsl sees to those that do not fit.
#include "base/matrix.glsl"
#include "attention/scores.glsl"

const uint TILE_ROWS = SUBGROUPS / SLICES * MMA_DIM, KEY_STEPS = TILE / MMA_DIM;
// Matrices along one slice.
const uint K_STEPS = (DK - 1) / (SLICES * MMA_DIM) + 1, V_STEPS = (DV - 1) / (SLICES * MMA_DIM) + 1;
// Whether a subgroup may skip work that the others do: not if that work has barriers or calls `subgroup_sync`.
const bool MAY_SKIP = KNOWN_LAYOUT != 0 && SLICES == 1 && STAGGERED == 0;
#include "attention/pairs.glsl"
#include "attention/f16_tiles.glsl"

uint slice = my_subgroup % SLICES;
// Head, token and batch.
uvec3 rows[MY_ROWS];
Kept queries[K_STEPS];
Accumulator outputs[V_STEPS];
// `outputs` and `sums` are of weights that are relative to the score in `bases`.
float bases[MY_ROWS], sums[MY_ROWS], score_factors[MY_ROWS];

#include "attention/exact.glsl"

#if SLICES > 1
const uint SCORE_PAIRS = KEY_STEPS * MY_ROWS * MY_PAIRS;
shared vec2 slice_scores[SCORE_PAIRS][WORKGROUP];

// Every slice adds in the same order, so all get the same scores.
void add_slices(inout Pairs scores[KEY_STEPS]) {
    [[unroll]] for (uint n = 0; n < SCORE_PAIRS; n++) {
        slice_scores[n][thread] = scores[n / MY_PAIRS / MY_ROWS].at[n / MY_PAIRS % MY_ROWS][n % MY_PAIRS];
    }
    barrier();
    uint first = thread - slice * SUBGROUP;
    [[unroll]] for (uint n = 0; n < SCORE_PAIRS; n++) {
        vec2 sum = slice_scores[n][first];
        [[unroll]] for (uint other = 1; other < SLICES; other++) sum += slice_scores[n][first + other * SUBGROUP];
        scores[n / MY_PAIRS / MY_ROWS].at[n / MY_PAIRS % MY_ROWS][n % MY_PAIRS] = sum;
    }
}
#endif

void make_scores(Tile tile, out Pairs scores[KEY_STEPS]) {
    Accumulator products[KEY_STEPS];
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) products[s] = no_sums();
    [[unroll]] for (uint n = 0; n < K_STEPS * KEY_STEPS; n++) {
        uint step = n / KEY_STEPS, s = n % KEY_STEPS;
        FragmentB keys;
        LOAD_B(keys, key_tile, s * MMA_DIM * K_PITCH + (slice * K_STEPS + step) * MMA_DIM / 8, K_PITCH, COLUMN_MAJOR);
        products[s] = multiply_add(fragment_a(queries[step]), keys, products[s]);
    }
    pairs_of(products, scores);
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            scores[s].at[n / MY_PAIRS][n % MY_PAIRS] *= score_factors[n / MY_PAIRS];
        }
    }
#if SLICES > 1
    add_slices(scores);
#endif
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
        [[unroll]] for (uint n = 0; n < 2 * MY_ROWS * MY_PAIRS; n++) {
            uint r = n / 2 / MY_PAIRS, p = n / 2 % MY_PAIRS;
            scores[s].at[r][p][n % 2] = capped(scores[s].at[r][p][n % 2]);
        }
    }
    if (!is_biased(tile)) return;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        [[unroll]] for (uint n = 0; n < 2 * KEY_STEPS * MY_PAIRS; n++) {
            uint s = n / 2 / MY_PAIRS, p = n / 2 % MY_PAIRS;
            uint key = tile.index * TILE + s * MMA_DIM + pair_column(p) + n % 2;
            float bias = bias_of(rows[r].y, min(key, key_count - 1));
            float score = scores[s].at[r][p][n % 2] + mask_factor(rows[r].x) * bias;
            scores[s].at[r][p][n % 2] = key < key_count && !is_masked(bias) ? score : -INFINITY;
        }
    }
}

// Moves each row's base so that the tile's largest weight is near the top of f16's range, however far an earlier key
// leads, and scales what was summed so far to match.
void rebase(Pairs scores[KEY_STEPS]) {
    // A tile counts as at most this many powers of two under the sum so far, which keeps that within f32.
    const float MAX_LAG = 24.0;
    float shrink[MY_ROWS];
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        float max_score = max(bases[r] + (log2(sums[r]) - MAX_LAG), NO_MAX);
        [[unroll]] for (uint n = 0; n < KEY_STEPS * MY_PAIRS; n++) {
            vec2 pair = scores[n / MY_PAIRS].at[r][n % MY_PAIRS];
            max_score = max(max_score, max(pair.x, pair.y));
        }
        max_score = max(max_score, subgroupShuffleXor(max_score, 1));
        max_score = max(max_score, subgroupShuffleXor(max_score, 2));
        // Where a score is so large that this rounds too far, the weights stay at one.
        precise float base = max_score - float(AMAX_EXPONENT), lead = max_score - base;
        if (lead > float(AMAX_EXPONENT + 1)) base = max_score;
        shrink[r] = exp2(bases[r] - base);
        bases[r] = base;
        sums[r] *= shrink[r];
    }
    float held[FRAGMENT_LEN];
    spread_over_rows(shrink, held);
    [[unroll]] for (uint n = 0; n < V_STEPS * FRAGMENT_LEN; n++) {
        ELEMENT(outputs[n / FRAGMENT_LEN], n % FRAGMENT_LEN) *= held[n % FRAGMENT_LEN];
    }
}

// Turns scores into their weights.
void weigh(inout Pairs scores) {
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uint r = n / MY_PAIRS, p = n % MY_PAIRS;
        vec2 weights = exp2(scores.at[r][p] - bases[r]);
        sums[r] += weights.x + weights.y;
        scores.at[r][p] = weights;
    }
}

void add_values(Pairs scores[KEY_STEPS]) {
#if !KNOWN_LAYOUT
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) weigh(scores[s]);
    send(scores);
#endif
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
#if KNOWN_LAYOUT
        weigh(scores[s]);
        FragmentA weights = fragment_a(scores[s]);
#else
        FragmentA weights = received(s);
#endif
        [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
            FragmentB values;
            LOAD_B(values, value_tile, s * MMA_DIM * V_PITCH + (slice * V_STEPS + step) * MMA_DIM / 8, V_PITCH, ROW_MAJOR);
            outputs[step] = multiply_add(weights, values, outputs[step]);
        }
    }
}

// `start` is the address of this thread's first column of a query, and the pair is `later` columns on.
vec2 query_pair(Addr start, uint first_column, uint later) {
    uint column = first_column + later;
    if (K_LEN != SLICES * K_STEPS * MMA_DIM && column >= K_LEN) return vec2(0);
    if (WIDE != 0) return uintBitsToFloat(load_u32x2(advance(start, 4 * later)));
    return vec2(load(q, start, later), K_LEN % 2 == 0 || column + 1 < K_LEN ? load(q, start, later + 1) : 0.0);
}

// Columns from a thread's first to its p-th pair of a step.
uint later_column(uint step, uint p) { return step * MMA_DIM + p * PAIR_GAP; }

void load_queries() {
    Pairs pairs[K_STEPS];
    uint first_column = slice * K_STEPS * MMA_DIM + pair_column(0);
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Addr start = advance(row_of(q, rows[r].yxz), first_column, q.nb.x);
        float amax = 0.0;
        [[unroll]] for (uint n = 0; n < K_STEPS * MY_PAIRS; n++) {
            vec2 pair = query_pair(start, first_column, later_column(n / MY_PAIRS, n % MY_PAIRS));
            pairs[n / MY_PAIRS].at[r][n % MY_PAIRS] = pair;
            amax = max(amax, max(abs(pair.x), abs(pair.y)));
        }
        FOR_EACH_GAP(1, THREADS_PER_ROW) amax = max(amax, subgroupShuffleXor(amax, gap));
        score_factors[r] = score_factor(scale_under(amax));
        [[unroll]] for (uint n = 0; n < K_STEPS * MY_PAIRS; n++) {
            pairs[n / MY_PAIRS].at[r][n % MY_PAIRS] *= inverse_of(scale_under(amax));
        }
    }
    [[unroll]] for (uint step = 0; step < K_STEPS; step++) keep_at(queries, step, pairs[step]);
}

void store_rows(uint first_row, uint row_count, uint kv_split) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        FOR_EACH_GAP(1, THREADS_PER_ROW) sums[r] += subgroupShuffleXor(sums[r], gap);
    }
    uint redone = redo_rows(first_row, row_count, kv_split);
    bool is_due[MY_ROWS];
    float factors[MY_ROWS];
    Results results[MY_ROWS];
    uint first_column = slice * V_STEPS * MMA_DIM + pair_column(0);
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        results[r] = results_of(rows[r], kv_split, first_column);
        is_due[r] = first_row + pair_row(r) < row_count && (redone >> r & 1) == 0;
        factors[r] = finish_row(rows[r], kv_split, vec2(bases[r], sums[r]), is_due[r] && slice == 0 && lane % THREADS_PER_ROW == 0);
    }
#if EPILOGUE_LENGTH
    // All loads come before the first store, which might alias them.
    Pairs finished[V_STEPS];
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
        finished[step] = pairs_at(outputs, step);
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, p = n % MY_PAIRS, column = first_column + later_column(step, p);
            finished[step].at[r][p] = finish_pair(results[r], column, finished[step].at[r][p] * factors[r]);
        }
    }
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) factors[r] = 1.0;
#endif
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
#if EPILOGUE_LENGTH
        Pairs pairs = finished[step];
#else
        Pairs pairs = pairs_at(outputs, step);
#endif
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, later = later_column(step, n % MY_PAIRS);
            vec2 values = pairs.at[r][n % MY_PAIRS] * factors[r];
            bool is_inside = DV == SLICES * V_STEPS * MMA_DIM || first_column + later < DV;
            if (is_inside && is_due[r]) store_pair(results[r], first_column, later, values);
        }
    }
}

// Starts the loads that `stage_early` waits for.
void fetch_early(Tile tile) {
    fetch_keys(tile);
    if (STAGGERED == 0) fetch_values(tile);
}

// Stages what a tile needs before its round starts, once everyone has finished with what that replaces.
void stage_early(Tile tile) {
    barrier();
    stage_keys(tile);
    if (STAGGERED == 0) stage_values(tile);
    else fetch_values(tile);
}

// One round: it adds a tile to the rows, and returns the next.
Tile attend(Tile tile, bool has_rows) {
    barrier();
    if (STAGGERED != 0) stage_values(tile);
    Tile next = next_tile();
    fetch_early(next);
    Pairs scores[KEY_STEPS];
    if (!MAY_SKIP || has_rows) {
        make_scores(tile, scores);
        rebase(scores);
        if (STAGGERED == 0) add_values(scores);
    }
    stage_early(next);
    if (STAGGERED != 0) add_values(scores);
    return next;
}

void main() {
    Work work = start_tiles();
    uint first_row = work.first_row + my_subgroup / SLICES * MMA_DIM;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        rows[r] = place_of(work, first_row + pair_row(r));
        bases[r] = NO_MAX;
        sums[r] = 0.0;
    }
    if (thread == 0) has_misfits = false;
    k_prepare();
    v_prepare();
    learn_layout();
    Tile tile = next_tile();
    fetch_early(tile);
    load_queries();
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) outputs[step] = no_sums();

    stage_early(tile);
    [[dont_unroll]] while (tile.index < end_tile) tile = attend(tile, first_row < work.row_count);
    store_rows(first_row, work.row_count, work.kv_split);
}
