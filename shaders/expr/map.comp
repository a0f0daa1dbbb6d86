// dst = an element-wise expression of src.
#include "base/elements.glsl"
#include "expr/quad_epilogue.glsl"

void main() {
    Cursor cursor = my_cursor();
    store(dst, cursor, with_epilogue(load(src, cursor), cursor));
}
