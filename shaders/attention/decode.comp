// Attention for one token at a time, and the plain kernel for any number.
//
// A workgroup takes HEADS heads that share their keys, and one part of those keys. A team of LANES threads takes a key,
// each thread eight elements at a time, and has KEYS keys in flight. Masked keys and values are never read.
#include "attention/scores.glsl"

const uint TEAMS = WORKGROUP / LANES;
// Teams that can join their rows by shuffles do so first.
#if SUBGROUP
const uint SLOT_THREADS = SUBGROUP;
#else
const uint SLOT_THREADS = LANES;
#endif
const uint SLOTS = WORKGROUP / SLOT_THREADS;
#include "attention/combine.glsl"
#include "base/team.glsl"

const uint K_OCTETS = (DK / 8 + LANES - 1) / LANES, V_OCTETS = (DV / 8 + LANES - 1) / LANES;

uint lane = thread % LANES;
mat2x4 queries[HEADS][K_OCTETS], outputs[HEADS][V_OCTETS];
float peaks[HEADS], sums[HEADS];

bool holds(uint nth, uint len) { return len % (8 * LANES) == 0 || 8 * (nth * LANES + lane) < len; }

// A key's mask value, and its row in the cache.
struct Key {
    float mask;
    uint row;
};

Key look_up(uint key, uint end, uvec3 row) {
    Key found = Key(-INFINITY, key);
    if (key >= end) return found;
    found.mask = 0.0;
#if MASK
    found.mask = load(mask, mask_row(row.y, row.x, row.z), key);
#endif
#if ROW_LIST
    found.row = load_index(row_list, uvec4(key, row.z, 0, 0));
    if (found.row >= k.ne.y) found = Key(int(found.row) < 0 || found.mask == -INFINITY ? -INFINITY : NAN, 0);
#endif
    return found;
}

void rescale(uint h, float peak) {
    float shrink = exp2(peaks[h] - peak);
    peaks[h] = peak;
    sums[h] *= shrink;
    [[unroll]] for (uint o = 0; o < V_OCTETS; o++) outputs[h][o] *= shrink;
}

void attend(Key keys[KEYS], k_Octet key_bytes[KEYS][K_OCTETS], v_Octet value_bytes[KEYS][V_OCTETS], uint first_head) {
    float scores[KEYS][HEADS];
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        bool visible = keys[i].mask != -INFINITY;
        [[unroll]] for (uint h = 0; h < HEADS; h++) scores[i][h] = 0.0;
        [[unroll]] for (uint o = 0; o < K_OCTETS; o++) {
            if (!holds(o, DK)) continue;
            mat2x4 key = k_octet_floats(key_bytes[i][o], o * LANES + lane);
            [[unroll]] for (uint h = 0; h < HEADS; h++) scores[i][h] += dot(key[0], queries[h][o][0]) + dot(key[1], queries[h][o][1]);
        }
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            float score = score_of(team_sum(scores[i][h])) + mask_factor(first_head + h) * keys[i].mask;
            scores[i][h] = visible ? score : -INFINITY;
        }
    }
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        float peak = peaks[h];
        [[unroll]] for (uint i = 0; i < KEYS; i++) peak = max(peak, scores[i][h]);
        rescale(h, peak);
    }
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        if (keys[i].mask == -INFINITY) continue;
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            scores[i][h] = exp2(scores[i][h] - peaks[h]);
            sums[h] += scores[i][h];
        }
        [[unroll]] for (uint o = 0; o < V_OCTETS; o++) {
            if (!holds(o, DV)) continue;
            mat2x4 value = v_octet_floats(value_bytes[i][o], o * LANES + lane);
            [[unroll]] for (uint h = 0; h < HEADS; h++) outputs[h][o] += value * scores[i][h];
        }
    }
}

void fill_slot() {
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
#if SUBGROUP
        [[unroll]] for (uint gap = LANES; gap < SUBGROUP; gap *= 2) {
            rescale(h, max(peaks[h], subgroupShuffleXor(peaks[h], gap)));
            sums[h] += subgroupShuffleXor(sums[h], gap);
            [[unroll]] for (uint n = 0; n < 2 * V_OCTETS; n++) outputs[h][n / 2][n % 2] += subgroupShuffleXor(outputs[h][n / 2][n % 2], gap);
        }
#endif
        uint slot = thread / SLOT_THREADS;
        if (thread % SLOT_THREADS >= LANES) continue;
        if (lane == 0) slot_totals[slot][h] = vec2(peaks[h], sums[h]);
        [[unroll]] for (uint n = 0; n < 2 * V_OCTETS; n++) {
            if (holds(n / 2, DV)) slot_values[slot][h][2 * (n / 2 * LANES + lane) + n % 2] = outputs[h][n / 2][n % 2];
        }
    }
}

void main() {
    // Workgroups that read the same keys are neighbours, so that all but the first find them in the cache.
    uint rows = dst.ne.y / HEADS * dst.ne.z * dst.ne.w;
    uint part = SPLITS != 0 ? group / rows : 0;
    uvec3 row = nth_row(uvec4(1, dst.ne.y / HEADS, dst.ne.zw), group - part * rows) * uvec3(HEADS, 1, 1);
    uint start = part * part_keys, end = min(start + part_keys, key_count), team = thread / LANES;

    Key next[KEYS];
    [[unroll]] for (uint i = 0; i < KEYS; i++) next[i] = look_up(start + i * TEAMS + team, end, row);
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        Addr query = row_of(q, uvec3(row.y, row.x + h, row.z));
        [[unroll]] for (uint n = 0; n < 2 * K_OCTETS; n++) {
            if (holds(n / 2, DK)) queries[h][n / 2][n % 2] = load_query(query, 8 * (n / 2 * LANES + lane) + 4 * (n % 2));
        }
        [[unroll]] for (uint o = 0; o < V_OCTETS; o++) outputs[h][o] = mat2x4(vec4(0), vec4(0));
        peaks[h] = NO_PEAK;
        sums[h] = 0.0;
    }
    k_prepare();
    v_prepare();

    Addr all_keys = head_of(k, row.x, row.z), all_values = head_of(v, row.x, row.z);
    [[dont_unroll]] for (uint first = start; first < end; first += TEAMS * KEYS) {
        Key keys[KEYS] = next;
        k_Octet key_bytes[KEYS][K_OCTETS];
        v_Octet value_bytes[KEYS][V_OCTETS];
        bool any_visible = false;
        [[unroll]] for (uint i = 0; i < KEYS; i++) {
            bool visible = keys[i].mask != -INFINITY;
            any_visible = any_visible || visible;
            [[unroll]] for (uint o = 0; o < K_OCTETS; o++) {
                if (visible && holds(o, DK)) key_bytes[i][o] = k_fetch_octet(advance(all_keys, keys[i].row, k.nb.y), o * LANES + lane);
            }
            [[unroll]] for (uint o = 0; o < V_OCTETS; o++) {
                if (visible && holds(o, DV)) value_bytes[i][o] = v_fetch_octet(advance(all_values, keys[i].row, v.nb.y), o * LANES + lane);
            }
        }
        [[unroll]] for (uint i = 0; i < KEYS; i++) next[i] = look_up(first + (KEYS + i) * TEAMS + team, end, row);
#if SUBGROUP
        if (!subgroupAny(any_visible)) continue;
#endif
        attend(keys, key_bytes, value_bytes, row.x);
    }
    fill_slot();
    combine(row, part);
}
