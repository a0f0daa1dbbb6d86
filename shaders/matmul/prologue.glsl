// The prologue of the mat-vec's one column. Each workgroup evaluates it for itself while its first weights are on their
// way, which takes less time than a dispatch and a barrier.
#include "base/reduce.glsl"

const uint OWN_QUADS = (CAPACITY / 4 + WORKGROUP - 1) / WORKGROUP;
uint own_start(uint i) { return 4 * (i * WORKGROUP + thread); }
#define row_sum group_sum
#define row_max group_max

#if SEGMENT
float segment_sum(float mine) {
    const uint THREADS = SEGMENT / 4, PARTS = (THREADS + SUBGROUP - 1) / SUBGROUP;
    FOR_EACH_GAP(1, THREADS / PARTS) mine += subgroupShuffleXor(mine, gap);
#if SEGMENT > 4 * SUBGROUP
    if (thread % SUBGROUP == 0) reduce_slots[thread / SUBGROUP] = mine;
    barrier();
    mine = 0.0;
    [[unroll]] for (uint part = 0; part < PARTS; part++) mine += reduce_slots[thread / THREADS * PARTS + part];
    barrier();
#endif
    return mine;
}
#endif
#include "expr/row.glsl"

// The result, and zeros after it. By place within the run first, and padded, so that neighbours use different banks.
shared vec4 prepared[RUN / 4][CAPACITY / RUN + 2];

void finish_prologue(uvec3 row, bool stores) {
    evaluate_row(row, stores);
    FOR_OWN_QUADS {
        uint k = own_start(i);
        if (k < CAPACITY) prepared[k % RUN / 4][k / RUN] = own[i];
    }
    barrier();
}
