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

// Neighbouring lanes hold the heads in different places, and each does the softmax only for the head in its first. The
// lane that does it for a thread's place p is `lane ^ p`, so all exchanges are the same in every lane.
const uint PLACES = HEADS == 3 ? 4 : HEADS;
// A spare place holds the last head again.
uint head_in(uint place) { return min(place ^ lane % PLACES, HEADS - 1); }
mat2x4 outputs[PLACES][V_OCTETS];
float max_score = NO_MAX, sum = 0.0;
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
mat2x4 queries[PLACES][K_OCTETS];

mat2x4 query_octet(uint place, uint o) { return queries[place][o]; }

void fetch_queries(uvec3 row) {
    [[unroll]] for (uint n = 0; n < 2 * K_OCTETS * PLACES; n++) {
        uint place = n / 2 / K_OCTETS, o = n / 2 % K_OCTETS, first = 8 * my_octet(o, DK) + 4 * (n % 2);
#if ROPE_APPEND
        queries[place][o][n % 2] = new_quad(head_in(place), first);
#else
        queries[place][o][n % 2] = load_query(row_of(q, uvec3(row.y, row.x + head_in(place), row.z)), first);
#endif
    }
}
#elif ROPE_APPEND
mat2x4 query_octet(uint place, uint o) {
    return mat2x4(new_quad(head_in(place), 8 * my_octet(o, DK)), new_quad(head_in(place), 8 * my_octet(o, DK) + 4));
}

void fetch_queries(uvec3 row) {}
#else
shared vec4 queries[HEADS][DK / 4];

mat2x4 query_octet(uint place, uint o) {
    return mat2x4(queries[head_in(place)][2 * my_octet(o, DK)], queries[head_in(place)][2 * my_octet(o, DK) + 1]);
}

void fetch_queries(uvec3 row) {
    for (uint n = thread; n < HEADS * DK / 4; n += WORKGROUP) {
        uint h = n / (DK / 4), quad = n % (DK / 4);
        queries[h][quad] = load_query(row_of(q, uvec3(row.y, row.x + h, row.z)), 4 * quad);
    }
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

uint scanned_key(uint i, uint member) {
    uint nth = i * SUBGROUP + member;
    return nth / SUBGROUP_KEYS * LANE_GROUPS + thread / SUBGROUP * SUBGROUP_KEYS + nth % SUBGROUP_KEYS;
}

void start_scan(uint end, uint batch) {
    [[unroll]] for (uint i = 0; i < SCANS; i++) scanned[i] = look_up(scanned_key(i, thread % SUBGROUP), end, batch);
}

uint end_of_seen(uint end) {
    uint stop = 0;
    [[unroll]] for (uint i = 0; i < SCANS; i++) {
        uvec4 seen = subgroupBallot(scanned_key(i, thread % SUBGROUP) < end && !is_masked(mask_of(scanned[i])));
        stop = seen != uvec4(0) ? scanned_key(i, subgroupBallotFindMSB(seen)) + 1 : stop;
    }
    return stop;
}
#else
#define start_scan(end, batch)
#define end_of_seen(end) (end)
#endif

// For each place, what the lane that does its softmax gives.
void for_places(float mine, out float theirs[PLACES]) {
    theirs[0] = mine;
#if HEADS > 1
    theirs[1] = shuffle_xor(mine, 1);
#endif
#if HEADS > 2
    theirs[2] = shuffle_xor(mine, 2);
    theirs[3] = shuffle_xor(mine, 3);
#endif
}

void rescale(float new_max) {
    float shrinks[PLACES];
    for_places(exp2(max_score - new_max), shrinks);
    max_score = new_max;
    sum *= shrinks[0];
    [[unroll]] for (uint n = 0; n < PLACES * V_OCTETS; n++) outputs[n / V_OCTETS][n % V_OCTETS] *= shrinks[n / V_OCTETS];
}

// The rows to load for the i-th key and its value.
uvec2 rows_to_read(uint i) {
#if ROPE_APPEND
    return old_rows(rows[i]);
#else
    return uvec2(rows[i]);
#endif
}

void fetch_key(uint i, Addr all_keys, uvec2 at) {
    Addr key = advance(all_keys, at.x, k.nb.y);
    [[unroll]] for (uint o = 0; o < K_OCTETS; o++) key_bytes[i][o] = k_fetch_octet(key, my_octet(o, DK));
}

void fetch_value(uint i, Addr all_values, uvec2 at) {
    Addr value = advance(all_values, at.y, v.nb.y);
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

// This thread's part of each key's products with the queries.
float products[KEYS][PLACES];

void multiply_keys() {
    [[unroll]] for (uint n = 0; n < KEYS * PLACES; n++) products[n / PLACES][n % PLACES] = 0.0;
    [[unroll]] for (uint nth = 0; nth < KEYS * K_OCTETS; nth++) {
        uint i = nth / K_OCTETS, o = nth % K_OCTETS;
        mat2x4 key = k_octet_floats(key_bytes[i][o], my_octet(o, DK));
        [[unroll]] for (uint place = 0; place < PLACES; place++) {
            float product = products[i][place];
            mat2x4 query = query_octet(place, o);
            [[unroll]] for (uint n = 0; n < 8; n++) product = fma(key[n / 4][n % 4], query[n / 4][n % 4], product);
            if (holds(o, DK)) products[i][place] = product;
        }
    }
}

// Leaves the whole product with its own head in each thread's first place. It has no loop, as NVIDIA's compiler would
// leave that rolled.
void sum_products(uint i) {
#define JOIN(place, gap) if (place < PLACES) products[i][(place - gap) % PLACES] += shuffle_xor(products[i][place % PLACES], gap);
#define ROUND(gap) if (gap >= PLACES && gap < LANES) products[i][0] += shuffle_xor(products[i][0], gap);
#if SUBGROUP
    JOIN(3, 2) JOIN(2, 2) JOIN(1, 1)
    ROUND(1) ROUND(2) ROUND(4) ROUND(8) ROUND(16) ROUND(32) ROUND(64)
#else
    products[i][0] = lane_group_sum(products[i][0]);
#endif
}

float weights[KEYS];

// Turns the keys in flight into their weights.
void weigh_keys(uint first_head) {
    multiply_keys();
#define SUM_PRODUCTS(i) sum_products(min(uint(i), KEYS - 1))
    SPELT_OUT(KEYS, SUM_PRODUCTS)
    float scores[KEYS], new_max = max_score;
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        float score = capped(products[i][0] * score_factor(1.0)) + mask_factor(first_head + head_in(0)) * masks[i];
        scores[i] = !is_masked(masks[i]) ? score : -INFINITY;
        new_max = max(new_max, scores[i]);
    }
    rescale(new_max);
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        weights[i] = exp2(scores[i] - new_max);
        sum += weights[i];
    }
}

void add_values() {
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        float factors[PLACES];
        for_places(weights[i], factors);
        [[unroll]] for (uint o = 0; o < V_OCTETS; o++) {
            mat2x4 value = v_octet_floats(value_bytes[i][o], my_octet(o, DV));
            // A weight of zero would not cancel a NaN.
            if (is_masked(masks[i])) value = mat2x4(vec4(0), vec4(0));
            [[unroll]] for (uint place = 0; place < PLACES; place++) outputs[place][o] += value * factors[place];
        }
    }
}

void fill_slot() {
#if SUBGROUP
    FOR_EACH_GAP(LANES, SUBGROUP) {
        rescale(max(max_score, subgroupShuffleXor(max_score, gap)));
        sum += subgroupShuffleXor(sum, gap);
        [[unroll]] for (uint n = 0; n < 2 * V_OCTETS * PLACES; n++) {
            uint place = n / 2 / V_OCTETS, o = n / 2 % V_OCTETS;
            outputs[place][o][n % 2] += subgroupShuffleXor(outputs[place][o][n % 2], gap);
        }
    }
#endif
    uint slot = thread / SLOT_THREADS;
    if (thread % SLOT_THREADS >= LANES) return;
    if (lane < HEADS) slot_totals[slot][lane] = vec2(max_score, sum);
    [[unroll]] for (uint n = 0; n < 2 * V_OCTETS * PLACES; n++) {
        uint place = n / 2 / V_OCTETS, o = n / 2 % V_OCTETS;
        if (holds(o, DV) && (PLACES == HEADS || (place ^ lane % PLACES) < HEADS)) {
            slot_values[slot][head_in(place)][2 * (o * LANES + lane) + n % 2] = outputs[place][o][n % 2];
        }
    }
}

// Looked up a round early.
Key next[KEYS];

// Makes those the keys in flight, which are the ones from `first`. Says whether this thread sees any.
bool take_next(uint first, uint end, uint batch) {
    bool sees_any = false;
    [[unroll]] for (uint i = 0; i < KEYS; i++) {
        uint key = first + i * LANE_GROUPS + thread / LANES;
        masks[i] = key < end ? mask_of(next[i]) : -INFINITY;
        // In place of a masked key comes the first one, which is in the cache.
        rows[i] = !is_masked(masks[i]) && (ROW_LIST == 0 || next[i].row < k.ne.y) ? next[i].row : 0;
        sees_any = sees_any || !is_masked(masks[i]);
        next[i] = look_up(key + KEYS * LANE_GROUPS, end, batch);
    }
    return sees_any;
}

void main() {
    // Workgroups that read the same keys are neighbours, so that all but the first find them in the cache.
#if ROPE_APPEND
    // There is one token, and its shape is a constant.
    uint kv_split = group / (dst.ne.y / HEADS);
    uvec3 row = uvec3(group % (dst.ne.y / HEADS) * HEADS, 0, 0);
#else
    uint kv_split = group;
    uvec3 row;
    row.x = divmod(kv_split, dst.ne.y / HEADS) * HEADS;
    row.y = divmod(kv_split, dst.ne.z);
    row.z = SPLIT_KV != 0 ? divmod(kv_split, dst.ne.w) : kv_split;
#endif
    if (SPLIT_KV == 0) kv_split = 0;
    uint start = kv_split * split_keys, end = min(start + split_keys, key_count), lane_group = thread / LANES;
#if MASK
    my_mask = ROPE_APPEND != 0 ? mask.data : row_of(mask, uvec3(row.y, mask_plane(row.x, row.z)));
#endif

    [[unroll]] for (uint i = 0; i < KEYS; i++) next[i] = look_up(start + i * LANE_GROUPS + lane_group, end, row.z);
    start_scan(end, row.z);
#if ROPE_APPEND
    Addr all_keys = advance(k.data, row.x / gqa_group * 2 * DK), all_values = advance(v.data, row.x / gqa_group * 2 * DK);
    find_new_places();
#else
    Addr all_keys = head_of(k, row.x, row.z), all_values = head_of(v, row.x, row.z);
#endif
    // A short cache is all latency, so its first keys are loaded before the mask is known. Those that turn out to be
    // masked, or to be the new token's, are not used.
    if (STARTS_EARLY != 0) [[unroll]] for (uint i = 0; i < KEYS; i++) {
        uvec2 at = uvec2(min(start + i * LANE_GROUPS + lane_group, end - 1));
        fetch_key(i, all_keys, at);
        fetch_value(i, all_values, at);
    }
#if ROPE_APPEND
    make_new_rows(row.x);
#endif
    fetch_queries(row);
    [[unroll]] for (uint n = 0; n < PLACES * V_OCTETS; n++) outputs[n / V_OCTETS][n % V_OCTETS] = mat2x4(vec4(0), vec4(0));
    k_prepare();
    v_prepare();

    uint stop = end_of_seen(end);
    [[dont_unroll]] for (uint first = start; first < stop; first += LANE_GROUPS * KEYS) {
#if SUBGROUP
        // Masked rounds pass in a loop of their own: a way round the arithmetic would cost a copy of all the outputs.
        [[dont_unroll]] while (!subgroupAny(take_next(first, end, row.z)) && first + LANE_GROUPS * KEYS < stop) {
            first += LANE_GROUPS * KEYS;
        }
#else
        take_next(first, end, row.z);
#endif
        if (STARTS_EARLY == 0 || first != start) [[unroll]] for (uint i = 0; i < KEYS; i++) {
            fetch_key(i, all_keys, rows_to_read(i));
            if (LATE_VALUES == 0) fetch_value(i, all_values, rows_to_read(i));
        }
        take_new_rows(first, true, LATE_VALUES == 0);
        weigh_keys(row.x);
#if LATE_VALUES
        [[unroll]] for (uint i = 0; i < KEYS; i++) fetch_value(i, all_values, rows_to_read(i));
        take_new_rows(first, false, true);
#endif
        add_values();
    }
    fill_slot();
    join_slots(row, 0, kv_split);
#if ROPE_APPEND
    if (kv_split == 0) store_new_rows(row.x, all_keys, all_values);
#endif
}
