// Attention for many tokens without cooperative matrices, in f32 throughout.
//
// A lane group of LANES threads has ROWS rows, and each thread every LANES-th quad of their queries and results. So
// what a thread loads of a key in shared memory serves ROWS rows. In turn `j` of LANES keys, thread `lane` takes key
// `lane ^ j`. One shuffle then brings each partial score to the thread that has its key's number, and one more brings
// the weight back.
#include "attention/scores.glsl"

const uint TILE_ROWS = WORKGROUP / LANES * ROWS, ROUNDS = TILE / LANES;
const uint K_QUADS = (DK / 4 - 1) / LANES + 1, V_QUADS = (DV / 4 - 1) / LANES + 1;
const uint K_OCTETS = K_QUADS * LANES / 2, V_OCTETS = V_QUADS * LANES / 2;
#define SHARED_TILE 0
#include "attention/tiles.glsl"

shared vec4 key_tile[TILE * 2 * K_OCTETS], value_tile[TILE * 2 * V_OCTETS];

// The threads of a lane group are LANE_STRIDE apart, so that neighbours load the same bytes.
uint lane = thread / LANE_STRIDE % LANES;
uint lane_group = thread / (LANE_STRIDE * LANES) * LANE_STRIDE + thread % LANE_STRIDE;

// Head, token and batch.
uvec3 rows[ROWS];
vec4 queries[ROWS][K_QUADS], outputs[ROWS][V_QUADS];
// `sums` are of this thread's keys only.
float max_scores[ROWS], sums[ROWS];
// For this thread's key of each round: its score, and then its weight. A negative weight marks a masked key.
float weights[ROUNDS][ROWS];

float from_lane(float value, uint turn) { return turn == 0 ? value : subgroupShuffleXor(value, turn * LANE_STRIDE); }

// A key that no row sees may hold anything. Padding must be zeros, as it meets the zeros of the queries.
void stage() {
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        mat2x4 octet = k_octet_floats(key_bytes[pass], min(n % K_OCTETS, DK / 8 - 1));
        if (TILE * K_OCTETS % WORKGROUP != 0 && n >= TILE * K_OCTETS) break;
        [[unroll]] for (uint side = 0; side < 2; side++) {
            key_tile[2 * n + side] = 8 * K_OCTETS == DK || n % K_OCTETS < DK / 8 ? octet[side] : vec4(0);
        }
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        mat2x4 octet = v_octet_floats(value_bytes[pass], min(n % V_OCTETS, DV / 8 - 1));
        if (TILE * V_OCTETS % WORKGROUP != 0 && n >= TILE * V_OCTETS) break;
        [[unroll]] for (uint side = 0; side < 2; side++) value_tile[2 * n + side] = octet[side];
    }
}

void make_scores(uint round) {
    [[unroll]] for (uint r = 0; r < ROWS; r++) weights[round][r] = 0.0;
    [[unroll]] for (uint turn = 0; turn < LANES; turn++) {
        uint first = (round * LANES + (lane ^ turn)) * 2 * K_OCTETS + lane;
        float products[ROWS];
        [[unroll]] for (uint r = 0; r < ROWS; r++) products[r] = 0.0;
        [[unroll]] for (uint n = 0; n < K_QUADS; n++) {
            vec4 key = key_tile[first + n * LANES];
            [[unroll]] for (uint i = 0; i < 4 * ROWS; i++) {
                products[i % ROWS] = fma(key[i / ROWS], queries[i % ROWS][n][i / ROWS], products[i % ROWS]);
            }
        }
        [[unroll]] for (uint r = 0; r < ROWS; r++) weights[round][r] += from_lane(products[r], turn);
    }
    [[unroll]] for (uint r = 0; r < ROWS; r++) weights[round][r] = capped(weights[round][r] * score_factor(1.0));
}

// Adds the mask to the scores. Returns a bit for each that it hides.
uint add_biases(Tile tile) {
    uint hidden = 0;
    [[unroll]] for (uint n = 0; n < ROUNDS * ROWS; n++) {
        uint round = n / ROWS, r = n % ROWS, key = tile.index * TILE + round * LANES + lane;
        float bias = bias_of(rows[r].y, min(key, key_count - 1));
        bool is_seen = key < key_count && !is_masked(bias);
        weights[round][r] = is_seen ? weights[round][r] + mask_factor(rows[r].x) * bias : -INFINITY;
        hidden |= uint(!is_seen) << n;
    }
    return hidden;
}

void weigh(uint hidden) {
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        float max_score = max_scores[r];
        [[unroll]] for (uint round = 0; round < ROUNDS; round++) max_score = max(max_score, weights[round][r]);
        FOR_EACH_GAP(1, LANES) max_score = max(max_score, from_lane(max_score, gap));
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
}

// A weight of zero would not cancel a NaN, so masked keys are left out where there `may_be_masked` any.
void add_value(uint round, uint turn, bool may_be_masked) {
    uint first = (round * LANES + (lane ^ turn)) * 2 * V_OCTETS + lane;
    float shares[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) shares[r] = from_lane(weights[round][r], turn);
    [[unroll]] for (uint n = 0; n < V_QUADS; n++) {
        vec4 value = value_tile[first + n * LANES];
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            precise vec4 sum = fma(value, vec4(shares[r]), outputs[r][n]);
            outputs[r][n] = may_be_masked && shares[r] < 0.0 ? outputs[r][n] : sum;
        }
    }
}

void attend(Tile tile) {
    [[unroll]] for (uint round = 0; round < ROUNDS; round++) make_scores(round);
    weigh(tile.biased ? add_biases(tile) : 0);
    [[unroll]] for (uint round = 0; round < ROUNDS; round++) {
        if (tile.biased) {
            [[dont_unroll]] for (uint turn = 0; turn < LANES; turn++) add_value(round, turn, true);
        } else {
            [[unroll]] for (uint turn = 0; turn < LANES; turn++) add_value(round, turn, false);
        }
    }
}

void store_row(uint r, bool is_real, uint kv_split) {
    FOR_EACH_GAP(1, LANES) sums[r] += from_lane(sums[r], gap);
    float factor = finish_row(rows[r], kv_split, vec2(max_scores[r], sums[r]), is_real && lane == 0);
    Results results = results_of(rows[r], kv_split, 4 * lane);
    // All loads come before the first store, which might alias them.
    vec2 pairs[2 * V_QUADS];
    [[unroll]] for (uint n = 0; n < 2 * V_QUADS; n++) {
        vec4 quad = outputs[r][n / 2] * factor;
        pairs[n] = finish_pair(results, 4 * (n / 2 * LANES + lane) + 2 * (n % 2), n % 2 == 0 ? quad.xy : quad.zw);
    }
    [[unroll]] for (uint n = 0; n < 2 * V_QUADS; n++) {
        uint later = 4 * (n / 2 * LANES) + 2 * (n % 2);
        if (is_real && (8 * V_OCTETS == DV || 4 * lane + later < DV)) store_pair(results, 4 * lane, later, pairs[n]);
    }
}

void main() {
    Work work = start_tiles();
    uint first_row = work.first_row + lane_group * ROWS;
    k_prepare();
    v_prepare();
    Tile tile = next_tile();
    fetch_keys(tile);
    fetch_values(tile);
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        rows[r] = place_of(work, first_row + r);
        Addr query = row_of(q, rows[r].yxz);
        [[unroll]] for (uint n = 0; n < K_QUADS; n++) {
            uint first = 4 * (n * LANES + lane);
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
    [[unroll]] for (uint r = 0; r < ROWS; r++) store_row(r, first_row + r < work.row_count, work.kv_split);
}
