// Each row of src goes to the row of dst that its index names.
#include "movement/chunk.glsl"

uvec4 chunk_for(uvec4 at) { return load_chunk(chunk_at(src, src_strides, at)); }

#include "movement/move.glsl"

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    uint table_row = load_index(indexes, uvec4(cursor.row.x, cursor.row.yz % indexes.ne.yz, 0));
    move(cursor, uvec3(table_row, cursor.row.yz), table_row < table_rows);
}
