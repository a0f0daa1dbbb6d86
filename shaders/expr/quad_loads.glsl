// The four columns of a cursor in an operand that repeats: one function for each `Columns` of src/kernel/program.rs.
#include "base/quads.glsl"

vec4 whole_columns(Tensor t, Cursor cursor) { return load(t, in_row(cursor, repeated_row(t, cursor.row))); }
vec4 one_columns(Tensor t, Cursor cursor) { return vec4(load(t, uvec4(0, repeated_row(t, cursor.row)))); }

vec4 short_columns(Tensor t, Cursor cursor) {
    uvec4 at = columns(cursor);
    [[unroll]] for (uint i = 0; i < 4; i++) at[i] = wrap(at[i], t.ne.x);
    return gather(t, row_of(t, repeated_row(t, cursor.row)), at, inside(cursor));
}

#ifdef SEGMENT
vec4 segment_columns(Tensor t, Cursor cursor) { return whole_columns(t, Cursor(cursor.row, cursor.first & (SEGMENT - 1), 1, SEGMENT)); }
#endif

#ifdef STRETCHED
// With QUADS, each value serves whole quads.
vec4 stretched_columns(Tensor t, Cursor cursor) {
    Addr row = row_of(t, repeated_row(t, cursor.row));
    if (QUADS != 0) return vec4(load(t, row, min(cursor.first / stretch, t.ne.x - 1)));
    return gather(t, row, columns(cursor) / stretch, inside(cursor));
}
#endif
