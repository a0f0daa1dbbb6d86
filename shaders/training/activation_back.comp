// The gradient of SILU or SIGMOID at `src`.
#include "base/activation.glsl"
#include "base/elements.glsl"
#include "base/quads.glsl"

void main() {
    Cursor cursor = my_cursor();
    vec4 x = load(src, cursor), values = load(gradient, cursor);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        float s = sigmoid(x[i]);
        values[i] *= s * (OP == OP_SILU_BACK ? 1.0 + x[i] * (1.0 - s) : 1.0 - s);
    }
    store(dst, cursor, values);
}
