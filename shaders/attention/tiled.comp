// Attention for many tokens without cooperative matrices, in f32 throughout.
//
// A lane group of LANES threads has ROWS rows, and each thread every LANES-th quad of their queries and results. So
// what a thread loads of a key in shared memory serves ROWS rows. In turn `j` of LANES keys, thread `i` takes key
// `i ^ j`. One shuffle then brings each partial score to the thread that has its key's number, and one more brings
// the weight back.
#include "attention/scores.glsl"
#define LANE_GROUP LANES
#include "base/lane_group.glsl"

const uint TILE_ROWS = WORKGROUP / LANES * ROWS, ROUNDS = TILE / LANES;
const uint K_QUADS = (DK / 4 - 1) / LANES + 1, V_QUADS = (DV / 4 - 1) / LANES + 1;
const uint K_OCTETS = K_QUADS * LANES / 2, V_OCTETS = V_QUADS * LANES / 2;
#define SHARED_TILE 0
#include "attention/tiles.glsl"

shared vec4 key_tile[TILE * 2 * K_OCTETS], value_tile[TILE * 2 * V_OCTETS];

// Head, token and batch.
uvec3 rows[ROWS];
vec4 queries[ROWS][K_QUADS], outputs[ROWS][V_QUADS];
// `sums` are of this thread's keys only.
float max_scores[ROWS], sums[ROWS];
// For this thread's key of each round: its score, and then its weight. A negative weight marks a masked key.
float weights[ROUNDS][ROWS];

// NVIDIA's compiler would leave a loop over a tile's keys rolled, and keep the rows in memory.
#if TILE != 16
#error The keys of a tile are spelt out
#endif
#define FOUR_KEYS(step, first) step(first), step(first + 1), step(first + 2), step(first + 3)
#define EACH_KEY(step) FOUR_KEYS(step, 0), FOUR_KEYS(step, 4), FOUR_KEYS(step, 8), FOUR_KEYS(step, 12)

// A key that no row sees may hold anything. Padding must be zeros, as it meets the zeros of the queries.
void stage() {
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        mat2x4 octet = k_octet_floats(key_bytes[pass], octet_to_read(pass, DK));
        uint first = 2 * (key_in(pass) * K_OCTETS + octet_in(pass));
        [[unroll]] for (uint side = 0; side < 2; side++) {
            if (is_among(pass, K_OCTETS)) key_tile[first + side] = is_among(pass, DK / 8) ? octet[side] : vec4(0);
        }
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        mat2x4 octet = v_octet_floats(value_bytes[pass], octet_to_read(pass, DV));
        uint first = 2 * (key_in(pass) * V_OCTETS + octet_in(pass));
        [[unroll]] for (uint side = 0; side < 2; side++) {
            if (is_among(pass, V_OCTETS)) value_tile[first + side] = octet[side];
        }
    }
}

// `nth` is a constant, and counts the turns of all rounds.
void add_products(uint nth) {
    uint round = nth / LANES, turn = nth % LANES, first = (round * LANES + (group_lane ^ turn)) * 2 * K_OCTETS + group_lane;
    float products[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) products[r] = 0.0;
    [[unroll]] for (uint n = 0; n < K_QUADS; n++) {
        vec4 key = key_tile[first + n * LANES];
        [[unroll]] for (uint i = 0; i < 4 * ROWS; i++) {
            products[i % ROWS] = fma(key[i / ROWS], queries[i % ROWS][n][i / ROWS], products[i % ROWS]);
        }
    }
    if (turn == 0) {
        weights[round] = products;
        return;
    }
    [[unroll]] for (uint r = 0; r < ROWS; r++) weights[round][r] += shuffle_xor(products[r], turn);
}

// Adds the mask to the scores. Returns a bit for each that it hides.
uint add_biases(Tile tile) {
    uint hidden = 0;
    [[unroll]] for (uint n = 0; n < ROUNDS * ROWS; n++) {
        uint round = n / ROWS, r = n % ROWS, key = tile.index * TILE + round * LANES + group_lane;
        float bias = bias_of(rows[r].y, min(key, key_count - 1));
        bool sees = key < key_count && !is_masked(bias);
        weights[round][r] = sees ? weights[round][r] + mask_factor(rows[r].x) * bias : -INFINITY;
        hidden |= uint(!sees) << n;
    }
    return hidden;
}

void weigh_row(uint r, uint hidden) {
    float max_score = max_scores[r];
    [[unroll]] for (uint round = 0; round < ROUNDS; round++) max_score = max(max_score, weights[round][r]);
    FOR_EACH_GAP(1, LANES) max_score = max(max_score, shuffle_xor(max_score, gap));
    float shrink = exp2(max_scores[r] - max_score);
    max_scores[r] = max_score;
    sums[r] *= shrink;
    [[unroll]] for (uint n = 0; n < V_QUADS; n++) outputs[r][n] *= shrink;
    [[unroll]] for (uint round = 0; round < ROUNDS; round++) {
        float weight = exp2(weights[round][r] - max_score);
        sums[r] += weight;
        weights[round][r] = (hidden >> (round * ROWS + r) & 1) != 0 ? -1.0 : weight;
    }
}

// A weight of zero would not cancel a NaN, so masked keys are left out where there `may_be_masked` any.
void add_value(uint round, uint turn, bool may_be_masked) {
    uint first = (round * LANES + (group_lane ^ turn)) * 2 * V_OCTETS + group_lane;
    float shares[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) shares[r] = shuffle_xor(weights[round][r], turn);
    [[unroll]] for (uint n = 0; n < V_QUADS; n++) {
        vec4 value = value_tile[first + n * LANES];
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            precise vec4 sum = fma(value, vec4(shares[r]), outputs[r][n]);
            outputs[r][n] = may_be_masked && shares[r] < 0.0 ? outputs[r][n] : sum;
        }
    }
}

void add_open_value(uint nth) { add_value(nth / LANES, nth % LANES, false); }

void add_masked_values(uint round) {
    [[dont_unroll]] for (uint turn = 0; turn < LANES; turn++) add_value(round, turn, true);
}

void attend(Tile tile) {
    EACH_KEY(add_products);
    [[unroll]] for (uint n = 0; n < ROUNDS * ROWS; n++) {
        weights[n / ROWS][n % ROWS] = capped(weights[n / ROWS][n % ROWS] * score_factor(1.0));
    }
    uint hidden = is_biased(tile) ? add_biases(tile) : 0;
#define WEIGH_ROW(r) weigh_row(r, hidden)
    SPELT_OUT(ROWS, WEIGH_ROW)
    if (is_biased(tile)) {
        SPELT_OUT(ROUNDS, add_masked_values)
    } else {
        EACH_KEY(add_open_value);
    }
}

void store_row(uint r, bool is_real, uint kv_split) {
    FOR_EACH_GAP(1, LANES) sums[r] += shuffle_xor(sums[r], gap);
    float factor = finish_row(rows[r], kv_split, vec2(max_scores[r], sums[r]), is_real && group_lane == 0);
    Results results = results_of(rows[r], kv_split, 4 * group_lane);
    // All loads come before the first store, which might alias them.
    vec2 pairs[2 * V_QUADS];
    [[unroll]] for (uint n = 0; n < 2 * V_QUADS; n++) {
        vec4 quad = outputs[r][n / 2] * factor;
        pairs[n] = finish_pair(results, 4 * (n / 2 * LANES + group_lane) + 2 * (n % 2), n % 2 == 0 ? quad.xy : quad.zw);
    }
    [[unroll]] for (uint n = 0; n < 2 * V_QUADS; n++) {
        uint later = 4 * (n / 2 * LANES) + 2 * (n % 2);
        bool exists = 8 * V_OCTETS == DV || 4 * group_lane + later < DV;
        if (is_real && exists) store_pair(results, 4 * group_lane, later, pairs[n]);
    }
}

void main() {
    Work work = start_tiles();
    uint first_row = work.first_row + nth_lane_group * ROWS;
    k_prepare();
    v_prepare();
    Tile tile = next_tile();
    fetch_keys(tile);
    fetch_values(tile);
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        rows[r] = place_of(work, first_row + r);
        Addr query = row_of(q, rows[r].yxz);
        [[unroll]] for (uint n = 0; n < K_QUADS; n++) {
            uint first = 4 * (n * LANES + group_lane);
            queries[r][n] = 8 * K_OCTETS == DK || first < DK ? load_query(query, first) : vec4(0);
        }
        [[unroll]] for (uint n = 0; n < V_QUADS; n++) outputs[r][n] = vec4(0);
        max_scores[r] = NO_MAX;
        sums[r] = 0.0;
    }
    [[dont_unroll]] while (tile.index < end_tile) {
        barrier();
        stage();
        barrier();
        Tile next = next_tile();
        fetch_keys(next);
        fetch_values(next);
        attend(tile);
        tile = next;
    }
#define STORE_ROW(r) store_row(r, first_row + r < work.row_count, work.kv_split)
    SPELT_OUT(ROWS, STORE_ROW)
}
