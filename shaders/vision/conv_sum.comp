// Adds up the splits of a convolution, which follow each other along the last dimension of `parts`.
#include "expr/epilogue.glsl"
#include "vision/unravel.glsl"

void main() {
    if (global_thread >= thread_count) return;
    const uint BURST = 8;
    float sum = 0;
    for (uint first = 0; first < splits; first += BURST) {
        float terms[BURST];
        [[unroll]] for (uint i = 0; i < BURST; i++) {
            terms[i] = first + i < splits ? load_f32(advance(parts, (first + i) * thread_count + global_thread, 4)) : 0;
        }
        [[unroll]] for (uint i = 0; i < BURST; i++) sum += terms[i];
    }
    uvec4 at = unravel(global_thread, dst.ne.xyz);
    store(dst, at, with_epilogue(sum, at));
}
