// The maximum or the average of each window. A wide window is shared by 2^lane_bits threads.
#include "vision/pool.glsl"
#include "vision/unravel.glsl"

const float NOTHING = AVERAGE != 0 ? 0 : LOWEST;

shared float partial[WORKGROUP];

float combine(float a, float b) { return AVERAGE != 0 ? a + b : max(a, b); }

void main() {
    uint lanes = 1u << lane_bits;
    uint lane = thread & (lanes - 1);
    uint index = group * (uint(WORKGROUP) >> lane_bits) + (thread >> lane_bits);
    uvec4 at = unravel(index, dst.ne.xyz);
    bool inside = at.w < dst.ne.w;
    Box box = box_of(at.xy, inside ? src.ne.xy : uvec2(0));

    float whole = NOTHING;
    for (uint y = box.first.y; y < box.end.y; y++) {
        Addr row = row_of(src, uvec3(y, at.zw));
        for (uint x = box.first.x + lane; x < box.end.x; x += BURST * lanes) {
            float values[BURST];
            [[unroll]] for (uint i = 0; i < BURST; i++) {
                values[i] = x + i * lanes < box.end.x ? load(src, row, x + i * lanes) : NOTHING;
            }
            [[unroll]] for (uint i = 0; i < BURST; i++) whole = combine(whole, values[i]);
        }
    }
    for (uint gap = lanes / 2; gap > 0; gap /= 2) {
        // Each round writes slots that no earlier round did, so one barrier is enough.
        if (lane >= gap && lane < 2 * gap) partial[thread] = whole;
        barrier();
        if (lane < gap) whole = combine(whole, partial[thread + gap]);
    }
    float count = counts_padding != 0 ? float(window.x) * float(window.y) : float(max(box.end.x - box.first.x, 1));
    if (inside && lane == 0) store(dst, at, AVERAGE != 0 ? whole / count : whole);
}
