// Attention for many tokens, on cooperative matrices.
//
// The rows of a workgroup are tokens times the `shared_heads` heads that read the same keys; each subgroup has SIDE of
// them. Keys and values pass through shared memory TILE at a time, while the next tile's loads are in flight. Tiles
// that the mask hides are skipped, and keys that it hides from all the rows are never read.
#include "base/matrix.glsl"
#include "attention/scores.glsl"
#include "attention/pairs.glsl"

const uint TILE_ROWS = SUBGROUPS * SIDE;
const uint K_STEPS = (DK + SIDE - 1) / SIDE, V_STEPS = (DV + SIDE - 1) / SIDE, KEY_STEPS = TILE / SIDE;
// Octets in a row. An odd pitch keeps neighbouring rows in different banks.
const uint K_OCTETS = K_STEPS * SIDE / 8, V_OCTETS = V_STEPS * SIDE / 8;
const uint K_PITCH = K_OCTETS | 1, V_PITCH = V_OCTETS | 1;
const uint K_PASSES = (TILE * K_OCTETS + WORKGROUP - 1) / WORKGROUP, V_PASSES = (TILE * V_OCTETS + WORKGROUP - 1) / WORKGROUP;
// Whether a subgroup may skip work that the others do. Without KNOWN_LAYOUT that work calls `subgroup_sync`.
const bool MAY_SKIP = KNOWN_LAYOUT != 0;

shared uvec4 key_tile[TILE * K_PITCH], value_tile[TILE * V_PITCH];

// Head, token and batch.
uvec3 rows[MY_ROWS];
Addr all_keys, all_values, all_masks, my_views;
k_Octet key_bytes[K_PASSES];
v_Octet value_bytes[V_PASSES];
Left queries[K_STEPS];
Sums outputs[V_STEPS];
float peaks[MY_ROWS], sums[MY_ROWS];

// What survey.comp found: a bit for each key that some row sees, and whether any mask value is other than zero.
struct Tile {
    uint index;
    uvec2 seen;
    bool biased;
};

Tile look_up(uint index, uint end) {
    if (index >= end) return Tile(index, uvec2(0), false);
#if MASK
    Addr view = advance(my_views, index, TILE / 4);
    uvec4 found = TILE == 64 ? load_u32x4(view) : uvec4(load_u32x2(view), 0, 0);
    return Tile(index, found.xz, (found.y | found.w) != 0);
#else
    uint left = key_count - index * TILE;
    uvec2 counts = min(uvec2(left, left - min(left, 32u)), 32u);
    return Tile(index, uvec2(bitfieldInsert(0u, ~0u, 0, int(counts.x)), bitfieldInsert(0u, ~0u, 0, int(counts.y))), left < TILE);
#endif
}

// Whether octet `n` of a tile whose rows have `octets` is read, rather than taken as zero.
bool is_read(Tile tile, uint n, uint octets, uint len) {
    uint key = n / octets;
    return key < TILE && 8 * (n % octets) < len && ((key < 32 ? tile.seen.x : tile.seen.y) >> (key % 32) & 1) != 0;
}

// In place of what is not read comes the first key, so that no load is under a branch.
void fetch(Tile tile) {
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        uint key = is_read(tile, n, K_OCTETS, DK) ? tile.index * TILE + n / K_OCTETS : 0;
        key_bytes[pass] = k_fetch_octet(advance(all_keys, key, k.nb.y), min(n % K_OCTETS, DK / 8 - 1));
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        uint key = is_read(tile, n, V_OCTETS, DV) ? tile.index * TILE + n / V_OCTETS : 0;
        value_bytes[pass] = v_fetch_octet(advance(all_values, key, v.nb.y), min(n % V_OCTETS, DV / 8 - 1));
    }
}

void stage(Tile tile) {
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        uvec4 halves = k_octet_halves(key_bytes[pass], n % K_OCTETS);
        // The score of a key that is not read is masked anyway: only the padding needs zeros.
        if (8 * (n % K_OCTETS) >= DK) halves = uvec4(0);
        if (n < TILE * K_OCTETS) key_tile[n / K_OCTETS * K_PITCH + n % K_OCTETS] = halves;
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        uvec4 halves = v_octet_halves(value_bytes[pass], n % V_OCTETS);
        halves = mix(uvec4(0), halves, bvec4(is_read(tile, n, V_OCTETS, DV)));
        if (n < TILE * V_OCTETS) value_tile[n / V_OCTETS * V_PITCH + n % V_OCTETS] = halves;
    }
}

void make_scores(Tile tile, out Pairs scores[KEY_STEPS]) {
    Sums products[KEY_STEPS];
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) products[s] = Sums(0.0);
    [[unroll]] for (uint n = 0; n < K_STEPS * KEY_STEPS; n++) {
        uint step = n / KEY_STEPS, s = n % KEY_STEPS;
        Right keys;
        coopMatLoad(keys, key_tile, s * SIDE * K_PITCH + step * SIDE / 8, K_PITCH, COLUMN_MAJOR);
        products[s] = coopMatMulAdd(queries[step], keys, products[s]);
    }
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) {
        scores[s] = pairs_of(products[s]);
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
    }
    float held[HELD];
    spread_over_rows(shrink, held);
    [[unroll]] for (uint n = 0; n < V_STEPS * HELD; n++) outputs[n / HELD][n % HELD] *= held[n % HELD];
}

void attend(Tile tile) {
    Pairs scores[KEY_STEPS];
    make_scores(tile, scores);
    raise_peaks(scores);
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
            coopMatLoad(values, value_tile, s * SIDE * V_PITCH + step * SIDE / 8, V_PITCH, ROW_MAJOR);
            outputs[step] = coopMatMulAdd(weights, values, outputs[step]);
        }
    }
}

void load_queries() {
    [[unroll]] for (uint step = 0; step < K_STEPS; step++) {
        Pairs pairs;
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, column = step * SIDE + pair_column(n % MY_PAIRS);
            Addr row = row_of(q, rows[r].yxz);
            vec2 pair = vec2(0);
            if (column < DK) pair = WIDE != 0 ? uintBitsToFloat(load_u32x2(advance(row, 4 * column))) : vec2(load(q, row, column), load(q, row, column + 1));
            pairs.at[r][n % MY_PAIRS] = pair;
        }
        queries[step] = left_of(pairs);
    }
}

void store_rows(uint first_row, uint row_count, uint part) {
    float factors[MY_ROWS];
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        sums[r] += subgroupShuffleXor(sums[r], 1);
        sums[r] += subgroupShuffleXor(sums[r], 2);
        factors[r] = finish_row(rows[r], part, vec2(peaks[r], sums[r]), lane % SHARERS == 0 && first_row + pair_row(r) < row_count);
    }
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
        Pairs pairs = pairs_of(outputs[step]);
        [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
            uint r = n / MY_PAIRS, column = step * SIDE + pair_column(n % MY_PAIRS);
            if (column < DV && first_row + pair_row(r) < row_count) store_pair(rows[r], part, column, pairs.at[r][n % MY_PAIRS] * factors[r]);
        }
    }
}

void main() {
    uint row_count = q.ne.y * shared_heads, row_tiles = div_ceil(row_count, TILE_ROWS);
    uint rest = group, part = SPLITS != 0 ? peel(rest, parts) : 0;
    uvec3 place = nth_row(uvec4(1, divide(q.ne.z, shared_heads), row_tiles, q.ne.w), rest);
    // Late tokens see the most keys, so they start first.
    uint row_tile = row_tiles - 1 - place.y, first_head = place.x * shared_heads, batch = place.z;
    uint first_row = row_tile * TILE_ROWS + my_subgroup * SIDE;
    // Rows past the end repeat the last one, and are not stored.
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uint token = min(first_row + pair_row(r), row_count - 1), head = peel(token, shared_heads);
        rows[r] = uvec3(first_head + head, token, batch);
        peaks[r] = NO_PEAK;
        sums[r] = 0.0;
    }
    all_keys = head_of(k, first_head, batch);
    all_values = head_of(v, first_head, batch);
#if MASK
    uvec2 plane = mask_plane(first_head, batch);
    all_masks = row_of(mask, uvec3(0, plane));
    my_views = advance(views, (plane.y * mask.ne.z + plane.x) * row_tiles + row_tile, view_bytes);
#endif
    uint start = part * part_keys / TILE, end = div_ceil(min((part + 1) * part_keys, key_count), TILE);
    Tile ahead = look_up(start, end);
    k_prepare();
    v_prepare();
    learn_layout();
    load_queries();
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) outputs[step] = Sums(0.0);

    // Each round stages the tile that the last one fetched, so the first has none.
    Tile tile = Tile(end, uvec2(0), false);
    [[dont_unroll]] do {
        if (tile.index < end) {
            barrier();
            stage(tile);
            barrier();
        }
        while (ahead.index < end && ahead.seen == uvec2(0)) ahead = look_up(ahead.index + 1, end);
        Tile next = ahead;
        ahead = look_up(next.index + 1, end);
        fetch(next);
        if (tile.index < end && (!MAY_SKIP || first_row < row_count)) attend(tile);
        tile = next;
    } while (tile.index < end);
    store_rows(first_row, row_count, part);
}
