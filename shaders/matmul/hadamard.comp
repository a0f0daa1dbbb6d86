// The Hadamard transform of each row. LANES threads take a row, and hold PER_THREAD quads each.
#include "base/hadamard.glsl"
#include "base/quads.glsl"

shared vec4 passing[WORKGROUP];

vec4 from_partner(vec4 mine, uint gap) {
#if SUBGROUP
    if (gap < SUBGROUP) return subgroupShuffleXor(mine, gap);
#endif
    barrier();
    passing[thread] = mine;
    barrier();
    return passing[thread ^ gap];
}

void main() {
    uint rows = dst.ne.y * dst.ne.z * dst.ne.w, nth = group * (WORKGROUP / LANES) + thread / LANES, lane = thread % LANES;
    uvec3 row = nth_row(dst.ne, min(nth, rows - 1));
    vec4 quads[PER_THREAD];
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        quads[i] = load(src, Cursor(row, 4 * (i * LANES + lane), 1, 4 * PER_THREAD * LANES));
    }
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        vec4 quad = hadamard(quads[i], 4 * PER_THREAD * LANES);
        FOR_EACH_GAP(1, LANES) quad = butterfly(quad, from_partner(quad, gap), lane & gap);
        quads[i] = quad;
    }
    FOR_EACH_GAP(1, PER_THREAD) {
        [[unroll]] for (uint pair = 0; pair < PER_THREAD / 2; pair++) {
            uint i = pair / gap * 2 * gap + pair % gap;
            vec4 low = quads[i], high = quads[i + gap];
            quads[i] = low + high;
            quads[i + gap] = low - high;
        }
    }
    if (nth >= rows) return;
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        store(dst, Cursor(row, 4 * (i * LANES + lane), 1, 4 * PER_THREAD * LANES), quads[i]);
    }
}
