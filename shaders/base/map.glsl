// The whole of a kernel that defines `float value(uvec4 at)`: stores it at every index of `dst`.
#include "base/elements.glsl"

void main() {
    Cursor cursor = my_cursor();
    // All loads come before the first store, which might alias them and so would make each wait for the last.
    float values[ELEMENTS_PER_THREAD];
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        if (column < cursor.end) values[i] = value(uvec4(column, cursor.row));
    }
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        if (column < cursor.end) store(dst, uvec4(column, cursor.row), values[i]);
    }
}
