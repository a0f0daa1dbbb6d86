// This thread's chunks of one row, from wherever `uvec4 chunk_for(uvec4 at)` finds them.
#include "base/elements.glsl"

// They are loaded even when not `wanted`, so that the loads need not wait for that answer.
void move(Cursor cursor, uvec3 dst_row, bool wanted) {
    // All loads come before the first store, which might alias them and so would make each wait for the last.
    uvec4 chunks[ELEMENTS_PER_THREAD];
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        if (column < cursor.end) chunks[i] = chunk_for(uvec4(column, cursor.row));
    }
    if (!wanted) return;
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        if (column < cursor.end) store_chunk(chunk_at(dst, dst_strides, uvec4(column, dst_row)), converted(chunks[i]));
    }
}
