// dst = a OPERATOR b, with b repeated to the shape of a.
#include "base/elements.glsl"
#include "base/tail.glsl"

void main() {
    Cursor cursor = my_cursor();
    vec4 left = load(a, cursor);
    uvec3 row = repeated_row(b, cursor.row);
#if REPEATS_IN_ROW
    uvec4 at = columns(cursor);
    [[unroll]] for (uint i = 0; i < 4; i++) at[i] = wrap(at[i], b.ne.x);
    vec4 right = gather(b, row_of(b, row), at, inside(cursor));
#else
    vec4 right = load(b, in_row(cursor, row));
#endif
    store(dst, cursor, with_tail(left OPERATOR right, cursor));
}
