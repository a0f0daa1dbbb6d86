// Attention for one token at a time, and the plain kernel for any number.
//
// A workgroup takes HEADS heads that share their keys, and one split of those keys. A lane group of LANES threads takes
// a key, each thread eight elements at a time, and has KEYS keys in flight. What masked keys and values hold has no
// effect. Where registers are few, SHARED_QUERIES stay in shared memory, and LATE_VALUES are loaded after their keys'
// use.
#include "attention/scores.glsl"

const uint LANE_GROUPS = WORKGROUP / LANES;
// Lane groups that can join their rows by shuffles do so first.
#if SUBGROUP
const uint SLOT_THREADS = SUBGROUP;
#else
const uint SLOT_THREADS = LANES;
#endif
const uint SLOTS = WORKGROUP / SLOT_THREADS, SPAN = DV;
#include "attention/join.glsl"
#define LANE_GROUP LANES
#include "base/lane_group.glsl"
#if ROPE_APPEND
#include "attention/rope_append.glsl"
#endif

const uint K_OCTETS = (DK / 8 + LANES - 1) / LANES, V_OCTETS = (DV / 8 + LANES - 1) / LANES;

uint lane = thread % LANES;
mat2x4 outputs[HEADS][V_OCTETS];
float max_scores[HEADS], sums[HEADS];
Addr my_mask;
// The keys in flight.
float masks[KEYS];
uint rows[KEYS];
k_Octet key_bytes[KEYS][K_OCTETS];
v_Octet value_bytes[KEYS][V_OCTETS];

bool holds(uint nth, uint len) { return len % (8 * LANES) == 0 || 8 * (nth * LANES + lane) < len; }
// A thread past the end of a row takes its last octet again, so that no load is under a branch.
uint my_octet(uint nth, uint len) { return holds(nth, len) ? nth * LANES + lane : len / 8 - 1; }

#if !SHARED_QUERIES
mat2x4 queries[HEADS][K_OCTETS];

mat2x4 query_octet(uint h, uint o) { return queries[h][o]; }

void fetch_query(uint h, Addr query) {
    [[unroll]] for (uint n = 0; n < 2 * K_OCTETS; n++) {
        uint first = 8 * my_octet(n / 2, DK) + 4 * (n % 2);
#if ROPE_APPEND
        queries[h][n / 2][n % 2] = new_quad(h, first);
#else
        queries[h][n / 2][n % 2] = load_query(query, first);
#endif
    }
}
#elif ROPE_APPEND
mat2x4 query_octet(uint h, uint o) { return mat2x4(new_quad(h, 8 * my_octet(o, DK)), new_quad(h, 8 * my_octet(o, DK) + 4)); }

void fetch_query(uint h, Addr query) {}
#else
shared vec4 queries[HEADS][DK / 4];

mat2x4 query_octet(uint h, uint o) { return mat2x4(queries[h][2 * my_octet(o, DK)], queries[h][2 * my_octet(o, DK) + 1]); }

void fetch_query(uint h, Addr query) {
    for (uint quad = thread; quad < DK / 4; quad += WORKGROUP) queries[h][quad] = load_query(query, 4 * quad);
    barrier();
}
#endif

// The bits of a key's mask value, and its row in the cache. They are only loaded here, so that nothing waits for them.
struct Key {
    uint mask, row;
};

// Past `end` the last key comes again.
Key look_up(uint key, uint end, uint batch) {
    Key found = Key(0, min(key, end - 1));
#if MASK
    Addr p = advance(my_mask, found.row, mask.nb.x);
    found.mask = mask.type == TYPE_F32 ? load_u32(p) : load_u16(p);
#endif
#if ROW_LIST
    found.row = load_index(row_list, uvec4(found.row, batch, 0, 0));
#endif
    return found;
}

float mask_of(Key key) {
    float bias = 0.0;
#if MASK
    bias = mask.type == TYPE_F16 ? from_f16(key.mask)
         : mask.type == TYPE_F32 ? uintBitsToFloat(key.mask) : from_bf16(key.mask);
#endif
#if ROW_LIST
    if (key.row >= k.ne.y) bias = int(key.row) < 0 || is_masked(bias) ? -INFINITY : NAN;
#endif
    return bias;
}

#if SCANS
// A short cache is mostly unused. A subgroup looks at all of its keys at once, and not one round after another.
const uint SUBGROUP_KEYS = SUBGROUP / LANES;
Key scanned[SCANS];

uint scanned_key(uint i) {
    uint nth = i * SUBGROUP + thread % SUBGROUP;
    return nth / SUBGROUP_KEYS * LANE_GROUPS + thread / SUBGROUP * SUBGROUP_KEYS + nth % SUBGROUP_KEYS;
}

void start_scan(uint end, uint batch) {
    [[unroll]] for (uint i = 0; i < SCANS; i++) scanned[i] = look_up(scanned_key(i), end, batch);
}

uint end_of_seen(uint end) {
    float last = -1.0;
    [[unroll]] for (uint i = 0; i < SCANS; i++) {
        if (scanned_key(i) < end && !is_masked(mask_of(scanned[i]))) last = float(scanned_key(i));
    }
    return uint(subgroupMax(last) + 1.0);
}
#else
#define start_scan(end, batch)
#define end_of_seen(end) (end)
#endif

void rescale(uint h, float max_score) {
    float shrink = exp2(max_scores[h] - max_score);
    max_scores[h] = max_score;
    sums[h] *= shrink;
    [[unroll]] for (uint o = 0; o < V_OCTETS; o++) outputs[h][o] *= shrink;
}

// The rows to load for the i-th key and its value.
uvec2 rows_to_read(uint i) {
#if ROPE_APPEND
    return old_rows(rows[i]);
#else
    return uvec2(rows[i]);
#endif
}

void fetch_key(uint i, Addr all_keys) {
    Addr key = advance(all_keys, rows_to_read(i).x, k.nb.y);
    [[unroll]] for (uint o = 0; o < K_OCTETS; o++) key_bytes[i][o] = k_fetch_octet(key, my_octet(o, DK));
}

void fetch_value(uint i, Addr all_values) {
    Addr value = advance(all_values, rows_to_read(i).y, v.nb.y);
    [[unroll]] for (uint o = 0; o < V_OCTETS; o++) value_bytes[i][o] = v_fetch_octet(value, my_octet(o, DV));
}

// Puts the new token's rows in place of what was loaded for them, if they are among the keys from `first`.
void take_new_rows(uint first, bool of_keys, bool of_values) {
#if ROPE_APPEND
    [[unroll]] for (uint o = 0; o < K_OCTETS; o++) {
        if (all(greaterThanEqual(new_places - first, uvec2(LANE_GROUPS * KEYS)))) break;
        uvec4 key = new_octet(NEW_KEY, my_octet(o, DK)), value = new_octet(NEW_VALUE, my_octet(o, DK));
        [[unroll]] for (uint i = 0; i < KEYS; i++) {
            bvec4 is_key = bvec4(rows[i] == new_places.x), is_value = bvec4(rows[i] == new_places.y);
            if (of_keys) key_bytes[i][o].bits.low = mix(key_bytes[i][o].bits.low, key, is_key);
            if (of_values) value_bytes[i][o].bits.low = mix(value_bytes[i][o].bits.low, value, is_value);
        }
    }
#endif
}

float scores[KEYS][HEADS];

// Turns the keys in flight into their weights.
void weigh_keys(uint first_head) {
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        [[unroll]] for (uint h = 0; h < HEADS; h++) scores[i][h] = 0.0;
        [[unroll]] for (uint o = 0; o < K_OCTETS; o++) {
            mat2x4 key = k_octet_floats(key_bytes[i][o], my_octet(o, DK));
            [[unroll]] for (uint h = 0; h < HEADS; h++) {
                float sum = scores[i][h];
                mat2x4 query = query_octet(h, o);
                [[unroll]] for (uint n = 0; n < 8; n++) sum = fma(key[n / 4][n % 4], query[n / 4][n % 4], sum);
                if (holds(o, DK)) scores[i][h] = sum;
            }
        }
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            float score = capped(lane_group_sum(scores[i][h]) * score_factor(1.0)) + mask_factor(first_head + h) * masks[i];
            scores[i][h] = !is_masked(masks[i]) ? score : -INFINITY;
        }
    }
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        float max_score = max_scores[h];
        [[unroll]] for (uint i = 0; i < KEYS; i++) max_score = max(max_score, scores[i][h]);
        rescale(h, max_score);
        [[unroll]] for (uint i = 0; i < KEYS; i++) {
            scores[i][h] = exp2(scores[i][h] - max_score);
            sums[h] += scores[i][h];
        }
    }
}

void add_values() {
    [[unroll]] for (uint n = 0; n < KEYS * V_OCTETS; n++) {
        uint i = n / V_OCTETS, o = n % V_OCTETS;
        mat2x4 value = v_octet_floats(value_bytes[i][o], my_octet(o, DV));
        // A weight of zero would not cancel a NaN.
        [[unroll]] for (uint side = 0; side < 2; side++) value[side] = !is_masked(masks[i]) ? value[side] : vec4(0);
        [[unroll]] for (uint h = 0; h < HEADS; h++) outputs[h][o] += value * scores[i][h];
    }
}

void fill_slot() {
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
#if SUBGROUP
        FOR_EACH_GAP(LANES, SUBGROUP) {
            rescale(h, max(max_scores[h], subgroupShuffleXor(max_scores[h], gap)));
            sums[h] += subgroupShuffleXor(sums[h], gap);
            [[unroll]] for (uint n = 0; n < 2 * V_OCTETS; n++) {
                outputs[h][n / 2][n % 2] += subgroupShuffleXor(outputs[h][n / 2][n % 2], gap);
            }
        }
#endif
        uint slot = thread / SLOT_THREADS;
        if (thread % SLOT_THREADS >= LANES) continue;
        if (lane == 0) slot_totals[slot][h] = vec2(max_scores[h], sums[h]);
        [[unroll]] for (uint n = 0; n < 2 * V_OCTETS; n++) {
            if (holds(n / 2, DV)) slot_values[slot][h][2 * (n / 2 * LANES + lane) + n % 2] = outputs[h][n / 2][n % 2];
        }
    }
}

void main() {
    // Workgroups that read the same keys are neighbours, so that all but the first find them in the cache.
    uint kv_split = group;
    uvec3 row;
    row.x = divmod(kv_split, dst.ne.y / HEADS) * HEADS;
    row.y = divmod(kv_split, dst.ne.z);
    row.z = SPLIT_KV != 0 ? divmod(kv_split, dst.ne.w) : kv_split;
    if (SPLIT_KV == 0) kv_split = 0;
    uint start = kv_split * split_keys, end = min(start + split_keys, key_count), lane_group = thread / LANES;
#if MASK
    my_mask = row_of(mask, uvec3(row.y, mask_plane(row.x, row.z)));
#endif

    Key next[KEYS];
    [[unroll]] for (uint i = 0; i < KEYS; i++) next[i] = look_up(start + i * LANE_GROUPS + lane_group, end, row.z);
    start_scan(end, row.z);
#if ROPE_APPEND
    make_new_rows(row.x);
#endif
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        fetch_query(h, row_of(q, uvec3(row.y, row.x + h, row.z)));
        [[unroll]] for (uint o = 0; o < V_OCTETS; o++) outputs[h][o] = mat2x4(vec4(0), vec4(0));
        max_scores[h] = NO_MAX;
        sums[h] = 0.0;
    }
    k_prepare();
    v_prepare();

    Addr all_keys = head_of(k, row.x, row.z), all_values = head_of(v, row.x, row.z);
    uint stop = end_of_seen(end);
    [[dont_unroll]] for (uint first = start; first < stop; first += LANE_GROUPS * KEYS) {
        bool any_visible = false;
        [[unroll]] for (uint i = 0; i < KEYS; i++) {
            masks[i] = first + i * LANE_GROUPS + lane_group < end ? mask_of(next[i]) : -INFINITY;
            // In place of a masked key comes the first one, which is in the cache.
            rows[i] = !is_masked(masks[i]) && (ROW_LIST == 0 || next[i].row < k.ne.y) ? next[i].row : 0;
            any_visible = any_visible || !is_masked(masks[i]);
            next[i] = look_up(first + (KEYS + i) * LANE_GROUPS + lane_group, end, row.z);
        }
#if SUBGROUP
        if (!subgroupAny(any_visible)) continue;
#endif
        [[unroll]] for (uint i = 0; i < KEYS; i++) {
            fetch_key(i, all_keys);
            if (LATE_VALUES == 0) fetch_value(i, all_values);
        }
        take_new_rows(first, true, LATE_VALUES == 0);
        weigh_keys(row.x);
#if LATE_VALUES
        [[unroll]] for (uint i = 0; i < KEYS; i++) fetch_value(i, all_values);
        take_new_rows(first, false, true);
#endif
        add_values();
    }
#if ROPE_APPEND
    if (kv_split == 0) store_new_rows(row.x, all_keys, all_values);
#endif
    fill_slot();
    join_slots(row, 0, kv_split);
}
