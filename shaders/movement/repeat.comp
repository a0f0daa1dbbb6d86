// dst = src, repeated along every dimension.
#include "movement/chunk.glsl"

uvec4 chunk_for(uvec4 at) {
    uvec3 row = repeated_row(Tensor(src, src_shape, src_strides, TYPE_I8), at.yzw);
    return load_chunk(chunk_at(src, src_strides, uvec4(wrap(at.x, src_shape.x), row)));
}

#include "movement/move.glsl"

void main() {
    Cursor cursor = my_cursor();
    move(cursor, cursor.row, true);
}
