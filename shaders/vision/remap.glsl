// The whole of a kernel that moves elements. It defines `uvec3 source_row(uvec3 row)` and
// `uint source_column(uint column)`; an index outside `src` gives zero.
#include "base/elements.glsl"

void main() {
    Cursor cursor = my_cursor();
    uvec3 from = source_row(cursor.row);
    uint width = all(lessThan(from, src.ne.yzw)) ? src.ne.x : 0;
    Addr src_row = row_of(src, from);
    float values[ELEMENTS_PER_THREAD];
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        uint source = source_column(column);
        values[i] = column < cursor.end && source < width ? load(src, src_row, source) : 0;
    }
    Addr dst_row = row_of(dst, cursor.row);
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        if (column < cursor.end) store(dst, dst_row, column, values[i]);
    }
}
