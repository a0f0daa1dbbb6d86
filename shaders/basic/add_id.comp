// dst = src plus the biases that `ids` names.
#include "base/elements.glsl"
#include "basic/biases.glsl"

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first < cursor.end) store(dst, cursor, biased(load(src, cursor), cursor));
}
