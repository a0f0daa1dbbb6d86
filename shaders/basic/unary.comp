// dst = OP(src). `settings` holds the op's parameters.
#include "base/activation.glsl"
#include "base/elements.glsl"
#include "base/tail.glsl"

void main() {
    Cursor cursor = my_cursor();
    store(dst, cursor, with_tail(activate(OP, load(src, cursor), uintBitsToFloat(settings)), cursor));
}
