// What comes before one token's attention, done inside it to save a barrier: the norm and the rotation of the queries
// and the key, a norm of the value (VALUE_NORM, only with NORM), and the writes of both to their f16 caches.
//
// Every workgroup makes the rows that it needs, and takes the new key and value from shared memory. For each head of
// the caches one workgroup stores them, and none uses what it loads from those rows.
#include "base/rms.glsl"
#include "rope/angles.glsl"

const uint NEW_KEY = HEADS, NEW_VALUE = HEADS + 1;
// A row is made in parts, by as many subgroups as there are, or in turn where a thread holds only HELD_PAIRS.
const uint ALL_PAIRS = (DK / 2 + SUBGROUP - 1) / SUBGROUP, ROW_SUBGROUPS = max(WORKGROUP / SUBGROUP / (HEADS + 2), 1);
const uint NEW_PAIRS = min((ALL_PAIRS + ROW_SUBGROUPS - 1) / ROW_SUBGROUPS, HELD_PAIRS);
const uint ROW_PARTS = (ALL_PAIRS + NEW_PAIRS - 1) / NEW_PAIRS;

shared float new_rows[HEADS + 2][DK];
// Where the key and the value go in their caches.
uvec2 new_places;

vec2 load_pair(Addr row, uvec2 columns) { return vec2(load_f32(advance(row, 4 * columns.x)), load_f32(advance(row, 4 * columns.y))); }

// A subgroup makes the part of a row from pair `first` on.
void make_part(uint which, uint first_head, uint first) {
    Addr source = which < HEADS ? row_of(q, uvec3(0, first_head + which, 0))
                                : advance(which == NEW_KEY ? new_keys : new_values, first_head / gqa_group, 4 * DK);
    // The norm needs all of the row. Where that can be held, its loads are in flight with the part's.
    const uint ROW_PAIRS = ALL_PAIRS <= HELD_PAIRS ? ALL_PAIRS : 0;
    float squares = 0.0;
    for (uint nth = gl_SubgroupInvocationID; NORM != 0 && ROW_PAIRS == 0 && nth < DK / 2; nth += SUBGROUP) {
        squares += mean_square_part(load_pair(source, 2 * nth + uvec2(0, 1)), 1.0 / DK);
    }
    vec2 row[max(ROW_PAIRS, NEW_PAIRS)];
    [[unroll]] for (uint i = 0; i < ROW_PAIRS; i++) {
        uint nth = min(i * SUBGROUP + gl_SubgroupInvocationID, DK / 2 - 1);
        if (NORM != 0 && ROW_PARTS > 1) row[i] = load_pair(source, 2 * nth + uvec2(0, 1));
    }
    uvec2 columns[NEW_PAIRS];
    vec2 values[NEW_PAIRS], scales[NEW_PAIRS], turn[NEW_PAIRS];
    [[unroll]] for (uint i = 0; i < NEW_PAIRS; i++) {
        uint nth = min(first + i * SUBGROUP + gl_SubgroupInvocationID, DK / 2 - 1);
        columns[i] = pair_columns(nth);
        values[i] = load_pair(source, columns[i]);
#if NORM
        Addr weights = which < HEADS ? query_norm : key_norm;
        scales[i] = load_pair(weights, columns[i]);
#endif
        turn[i] = rotation(turns(nth) ? nth - first_pair : 0, 0, 1);
        if (ROW_PARTS == 1) row[i] = values[i];
    }
    [[unroll]] for (uint i = 0; i < ROW_PAIRS; i++) {
        if (NORM != 0 && i * SUBGROUP + gl_SubgroupInvocationID < DK / 2) squares += mean_square_part(row[i], 1.0 / DK);
    }
#if VALUE_NORM
    float factor = rms_factor(subgroupAdd(squares), which < HEADS ? query_eps : which == NEW_KEY ? key_eps : value_eps);
#elif NORM
    float factor = rms_factor(subgroupAdd(squares), which < HEADS ? query_eps : key_eps);
#endif
    [[unroll]] for (uint i = 0; i < NEW_PAIRS; i++) {
        uint nth = first + i * SUBGROUP + gl_SubgroupInvocationID;
        vec2 pair = values[i];
#if NORM
        pair = weighted(pair, factor, scales[i]);
#endif
        if (turns(nth)) pair = turned(pair, turn[i]);
#if VALUE_NORM
        if (which == NEW_VALUE) pair = values[i] * factor;
#else
        if (which == NEW_VALUE) pair = values[i];
#endif
        if (nth < DK / 2) new_rows[which][columns[i].x] = pair.x, new_rows[which][columns[i].y] = pair.y;
    }
}

vec4 new_quad(uint which, uint first) {
    return vec4(new_rows[which][first], new_rows[which][first + 1], new_rows[which][first + 2], new_rows[which][first + 3]);
}

uvec4 new_octet(uint which, uint octet) {
    vec4 low = new_quad(which, 8 * octet), high = new_quad(which, 8 * octet + 4);
    return uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
}

void find_new_places() { new_places = uvec2(load_index(key_place, uvec4(0)), load_index(value_place, uvec4(0))); }

void make_new_rows(uint first_head) {
    [[dont_unroll]] for (uint nth = thread / SUBGROUP; nth < (HEADS + 2) * ROW_PARTS; nth += WORKGROUP / SUBGROUP) {
        make_part(nth / ROW_PARTS, first_head, nth % ROW_PARTS * NEW_PAIRS * SUBGROUP);
    }
    barrier();
}

void store_new_rows(uint first_head, Addr all_keys, Addr all_values) {
    // It starts with the last threads, which have no part in joining the slots.
    [[unroll]] for (uint first = 0; first < DK / 4; first += WORKGROUP) {
        uint nth = first + WORKGROUP - 1 - thread, octet = nth / 2;
        bool is_key = nth % 2 == 0;
        uint place = is_key ? new_places.x : new_places.y;
        if (first_head % gqa_group == 0 && octet < DK / 8 && place < cache_rows) {
            Addr row = advance(is_key ? all_keys : all_values, place, is_key ? k.nb.y : v.nb.y);
            store_u32x4(advance(row, 16 * octet), new_octet(is_key ? NEW_KEY : NEW_VALUE, octet));
        }
    }
}

// The rows of the two caches to load for a key: any others in place of the new ones.
uvec2 old_rows(uint row) { return mix(uvec2(row), uvec2(row == 0 ? 1 : 0), equal(uvec2(row), new_places)); }
