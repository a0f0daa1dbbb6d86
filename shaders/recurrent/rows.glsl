// Where a thread stands in a recurrence, and how it reads operands. recurrent/recurrence.glsl has the whole picture.
#include "base/lane_group.glsl"

// An f32 operand that came as an address and strides.
#define VIEW(name) Tensor(name, uvec4(0), name##_strides, TYPE_F32)

const uint GROUP_ROWS = WORKGROUP / LANE_GROUP * ROWS;

uint row_groups = div_ceil(shape.x, GROUP_ROWS);
uint group_row = group % row_groups * GROUP_ROWS;
uint head = group / row_groups % shape.y;
uint sequence = group / row_groups / shape.y;

// The first of the lane group's rows, among the workgroup's.
uint lane_group_row = nth_lane_group * ROWS;

// Neighbouring threads hold neighbouring quads of a row.
uint part_column(uint part) { return 4 * (part * LANE_GROUP + group_lane); }

// Four elements of a row, with zeros past its end.
vec4 load_part(Tensor t, uvec3 row, uint column, bool aligned) {
    Addr start = row_of(t, row);
    vec4 values = vec4(0);
    if (aligned) {
        if (4 * LANE_GROUP * PARTS == LEN || column < LEN) values = load_f32x4(advance(start, 4 * column));
    } else {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (column + i < LEN) values[i] = load(t, start, column + i);
        }
    }
    return values;
}

vec4 load_vector(Tensor t, uvec3 row, uint column) { return load_part(t, row, column, VECTOR_QUADS != 0); }

#if SAVED
#include "recurrent/displaced.glsl"
#endif

// Of a row and a head of this sequence's initial state.
vec4 load_initial(uvec2 row, uint column) {
    Tensor from = VIEW(initial);
#if LISTED
    if (initial_count == 0) return vec4(NAN);
    // Where there is only one state, its loads need not wait for the id.
    uint id = load_u32(advance(ids, sequence, id_stride)), nth = min(id, initial_count - 1);
#if SAVED
    if (is_displaced(id, sequence, shape.w)) from.data = saved, nth = sequence;
#endif
    vec4 values = load_part(from, uvec3(row, nth), column, STATE_QUADS != 0);
    return id < initial_count ? values : vec4(NAN);
#else
    return load_part(from, uvec3(row, sequence), column, STATE_QUADS != 0);
#endif
}

// A thread's part of one row of the state, or of one vector.
struct Parts {
    vec4 quad[PARTS];
};

float dot_parts(Parts a, Parts b) {
    // Two chains, because the next token waits for this sum.
    vec2 sums = a.quad[0].xy * b.quad[0].xy;
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        if (part > 0) sums += a.quad[part].xy * b.quad[part].xy;
        sums += a.quad[part].zw * b.quad[part].zw;
    }
    return sums.x + sums.y;
}
