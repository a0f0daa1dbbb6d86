// dst = src, converted.
#include "movement/chunk.glsl"

uvec4 chunk_for(uvec4 at) { return load_chunk(chunk_at(src, src_strides, at)); }

#include "movement/move.glsl"

void main() {
    Cursor cursor = my_cursor();
    move(cursor, cursor.row, true);
}
