// Attention for many tokens, on cooperative matrices.
//
// The rows of a workgroup are tokens times the `shared_heads` heads that read the same keys; each subgroup has SIDE of
// them. Keys and values pass through shared memory TILE at a time, while the next tile's loads are in flight. Tiles
// that the mask hides are skipped, and keys that it hides from all the rows are never read.
// With STAGGERED the values are staged while the keys are multiplied, and the other way round. The matrix units then
// never wait for staging, but half as many bytes are in flight.
//
// Large heads are cut into SLICES: that many neighbouring subgroups have the same rows, and each holds a slice of the
// queries and of the results. With SCALED the cache may hold what f16 cannot, and every operand is scaled to fit.
#include "base/matrix.glsl"
#include "attention/scores.glsl"
#include "attention/pairs.glsl"

const uint TILE_ROWS = SUBGROUPS / SLICES * SIDE, KEY_STEPS = TILE / SIDE;
// Matrices along one slice.
const uint K_STEPS = (DK - 1) / (SLICES * SIDE) + 1, V_STEPS = (DV - 1) / (SLICES * SIDE) + 1;
// Whether a subgroup may skip work that the others do: not if that work has barriers or calls `subgroup_sync`.
const bool MAY_SKIP = KNOWN_LAYOUT != 0 && SLICES == 1 && STAGGERED == 0;
#include "attention/tiles.glsl"

uint slice = my_subgroup % SLICES;
// Head, token and batch.
uvec3 rows[MY_ROWS];
Addr all_masks;
Kept queries[K_STEPS];
Sums outputs[V_STEPS];
float peaks[MY_ROWS], sums[MY_ROWS], query_scales[MY_ROWS];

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
    Sums products[KEY_STEPS];
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) products[s] = Sums(0.0);
    [[unroll]] for (uint n = 0; n < K_STEPS * KEY_STEPS; n++) {
        uint step = n / KEY_STEPS, s = n % KEY_STEPS;
        Right keys;
        coopMatLoad(keys, key_tile, s * SIDE * K_PITCH + (slice * K_STEPS + step) * SIDE / 8, K_PITCH, COLUMN_MAJOR);
        products[s] = coopMatMulAdd(left_of(queries[step]), keys, products[s]);
    }
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
        scores[s] = pairs_of(products[s]);
#if SCALED
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            scores[s].at[n / MY_PAIRS][n % MY_PAIRS] *= query_scales[n / MY_PAIRS] * key_scale;
        }
#endif
    }
#if SLICES > 1
    add_slices(scores);
#endif
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
        [[unroll]] for (uint n = 0; n < 2 * MY_ROWS * MY_PAIRS; n++) {
            uint r = n / 2 / MY_PAIRS, p = n / 2 % MY_PAIRS;
            scores[s].at[r][p][n % 2] = score_of(scores[s].at[r][p][n % 2]);
        }
    }
    if (!tile.biased) return;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        [[unroll]] for (uint n = 0; n < 2 * KEY_STEPS * MY_PAIRS; n++) {
            uint s = n / 2 / MY_PAIRS, p = n / 2 % MY_PAIRS;
            uint key = tile.index * TILE + s * SIDE + pair_column(p) + n % 2;
            float bias = 0.0;
#if MASK
            bias = load(mask, advance(all_masks, rows[r].y, mask.nb.y), min(key, key_count - 1));
#endif
#if ROW_LIST
            uint row = load_u32(advance(my_list, min(key, key_count - 1), row_list.nb.x));
            if (row >= k.ne.y) bias = int(row) < 0 || bias == -INFINITY ? -INFINITY : NAN;
#endif
            float score = scores[s].at[r][p][n % 2] + mask_factor(rows[r].x) * bias;
            scores[s].at[r][p][n % 2] = key < key_count && bias != -INFINITY ? score : -INFINITY;
        }
    }
}

// Raises each row's peak to the tile's, and shrinks what was summed so far.
void raise_peaks(Pairs scores[KEY_STEPS]) {
    float shrink[MY_ROWS];
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        float peak = peaks[r];
        [[unroll]] for (uint n = 0; n < KEY_STEPS * MY_PAIRS; n++) {
            vec2 pair = scores[n / MY_PAIRS].at[r][n % MY_PAIRS];
            peak = max(peak, max(pair.x, pair.y));
        }
        peak = max(peak, subgroupShuffleXor(peak, 1));
        peak = max(peak, subgroupShuffleXor(peak, 2));
        shrink[r] = exp2(peaks[r] - peak);
        peaks[r] = peak;
        sums[r] *= shrink[r];
        shrink[r] *= value_shrink;
    }
    float held[HELD];
    spread_over_rows(shrink, held);
    [[unroll]] for (uint n = 0; n < V_STEPS * HELD; n++) outputs[n / HELD][n % HELD] *= held[n % HELD];
}

void add_values(Pairs scores[KEY_STEPS]) {
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, p = n % MY_PAIRS;
            vec2 weights = exp2(scores[s].at[r][p] - peaks[r]);
            sums[r] += weights.x + weights.y;
            scores[s].at[r][p] = weights;
        }
        Left weights = left_of(scores[s]);
        [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
            Right values;
            coopMatLoad(values, value_tile, s * SIDE * V_PITCH + (slice * V_STEPS + step) * SIDE / 8, V_PITCH, ROW_MAJOR);
            outputs[step] = coopMatMulAdd(weights, values, outputs[step]);
        }
    }
}

vec2 query_pair(uint step, uint r, uint p) {
    uint column = (slice * K_STEPS + step) * SIDE + pair_column(p);
    Addr row = row_of(q, rows[r].yxz);
    vec2 pair = vec2(0);
    if (column < DK) pair = WIDE != 0 ? uintBitsToFloat(load_u32x2(advance(row, 4 * column))) : vec2(load(q, row, column), load(q, row, column + 1));
    return pair;
}

void load_queries() {
#if SCALED
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uint peak = 0;
        [[unroll]] for (uint n = 0; n < K_STEPS * MY_PAIRS; n++) {
            vec2 pair = query_pair(n / MY_PAIRS, r, n % MY_PAIRS);
            peak = max(peak, max(exponent_bits(pair.x), exponent_bits(pair.y)));
        }
        peak = max(peak, subgroupShuffleXor(peak, 1));
        query_scales[r] = scale_for(max(peak, subgroupShuffleXor(peak, 2)));
    }
#endif
    [[unroll]] for (uint step = 0; step < K_STEPS; step++) {
        Pairs pairs;
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, p = n % MY_PAIRS;
            pairs.at[r][p] = query_pair(step, r, p);
            if (SCALED != 0) pairs.at[r][p] *= inverse_of(query_scales[r]);
        }
        queries[step] = keep(pairs);
    }
}

void store_rows(uint first_row, uint row_count, uint part) {
    float factors[MY_ROWS];
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        sums[r] += subgroupShuffleXor(sums[r], 1);
        sums[r] += subgroupShuffleXor(sums[r], 2);
        bool stores = slice == 0 && lane % SHARERS == 0 && first_row + pair_row(r) < row_count;
        factors[r] = finish_row(rows[r], part, vec2(peaks[r], sums[r]), stores) * value_scale;
    }
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
        Pairs pairs = pairs_of(outputs[step]);
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, column = (slice * V_STEPS + step) * SIDE + pair_column(n % MY_PAIRS);
            if (column < DV && first_row + pair_row(r) < row_count) store_pair(rows[r], part, column, pairs.at[r][n % MY_PAIRS] * factors[r]);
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
    measure_keys(tile);
    if (STAGGERED == 0) measure_values(tile);
    barrier();
    stage_keys(tile);
    if (STAGGERED == 0) stage_values(tile);
    else fetch_values(tile);
}

// One round: it adds a tile to the rows, and returns the next.
Tile attend(Tile tile, bool has_rows) {
    if (STAGGERED != 0) measure_values(tile);
    barrier();
    if (STAGGERED != 0) stage_values(tile);
    Tile next = next_tile();
    fetch_early(next);
    Pairs scores[KEY_STEPS];
    if (!MAY_SKIP || has_rows) {
        make_scores(tile, scores);
        raise_peaks(scores);
        if (STAGGERED == 0) add_values(scores);
    }
    stage_early(next);
    if (STAGGERED != 0) add_values(scores);
    return next;
}

void main() {
    uint row_count = q.ne.y * shared_heads, row_tiles = div_ceil(row_count, TILE_ROWS);
    uint rest = group, part = SPLITS != 0 ? peel(rest, parts) : 0;
    uvec3 place = nth_row(uvec4(1, divide(q.ne.z, shared_heads), row_tiles, q.ne.w), rest);
    // Late tokens see the most keys, so they start first.
    uint row_tile = row_tiles - 1 - place.y, first_head = place.x * shared_heads, batch = place.z;
    uint first_row = row_tile * TILE_ROWS + my_subgroup / SLICES * SIDE;
    // Rows past the end repeat the last one, and are not stored.
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uint token = min(first_row + pair_row(r), row_count - 1), head = peel(token, shared_heads);
        rows[r] = uvec3(first_head + head, token, batch);
        peaks[r] = NO_PEAK;
        sums[r] = 0.0;
    }
    all_keys = head_of(k, first_head, batch);
    all_values = head_of(v, first_head, batch);
#if ROW_LIST
    my_list = row_of(row_list, uvec3(batch, 0, 0));
#endif
#if MASK
    uvec2 plane = mask_plane(first_head, batch);
    all_masks = row_of(mask, uvec3(0, plane));
    my_views = advance(views, (plane.y * mask.ne.z + plane.x) * row_tiles + row_tile, view_bytes);
#endif
    start_tiles(part * part_keys / TILE, div_ceil(min((part + 1) * part_keys, key_count), TILE));
    k_prepare();
    v_prepare();
    learn_layout();
    load_queries();
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) outputs[step] = Sums(0.0);

    Tile tile = next_tile();
    fetch_early(tile);
    stage_early(tile);
    [[dont_unroll]] while (tile.index < end_tile) tile = attend(tile, first_row < row_count);
    store_rows(first_row, row_count, part);
}
