// dst = the gated linear unit OP of `gate` and `up`.
#include "base/activation.glsl"
#include "base/elements.glsl"
#include "base/quads.glsl"

void main() {
    Cursor cursor = my_cursor();
    vec4 gates = load(gate, cursor), values = load(up, cursor);
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = gated(OP, gates[i], values[i], alpha, limit);
    store(dst, cursor, values);
}
