// Each row of dst is the row of src that its index names.
#include "movement/chunk.glsl"

uint table_row;

uvec4 chunk_for(uvec4 at) {
    // All ones is NaN in every float type, and -1 in every integer.
    return table_row < table_rows ? load_chunk(chunk_at(src, src_strides, uvec4(at.x, table_row, at.zw))) : uvec4(~0u);
}

#include "movement/move.glsl"

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    table_row = load_index(indexes, uvec4(cursor.row, 0));
    move(cursor, cursor.row, true);
}
