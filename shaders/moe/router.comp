// The router's choice as a kernel of its own, with a workgroup of one subgroup for each token.
void load_logits(uint first_expert, uint token, out float values[PER_THREAD]) {
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        values[i] = load_f32(element_of(logits, uvec4(min(first_expert + i, logits.ne.x - 1), token, 0, 0)));
    }
}

#include "moe/route.glsl"

void main() { route(group); }
