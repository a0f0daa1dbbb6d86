// dst = src, and from `second_start` on, second.
#include "movement/chunk.glsl"

uvec4 chunk_for(uvec4 at) {
    bool later = all(greaterThanEqual(at, second_start));
    return load_chunk(later ? chunk_at(second, second_strides, at - second_start) : chunk_at(src, src_strides, at));
}

#include "movement/move.glsl"

void main() {
    Cursor cursor = my_cursor();
    move(cursor, cursor.row, true);
}
