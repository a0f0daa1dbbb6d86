// Sums and maxima over a workgroup, in a fixed order. Every thread must call them, and every thread gets the result.
// Without subgroups, WORKGROUP must be a power of two.
#ifndef REDUCE_GLSL
#define REDUCE_GLSL

#if SUBGROUP == WORKGROUP
float group_sum(float mine) { return subgroupAdd(mine); }
float group_max(float mine) { return subgroupMax(mine); }
#else
#if SUBGROUP
const uint REDUCE_SLOTS = WORKGROUP / SUBGROUP;
#else
const uint REDUCE_SLOTS = WORKGROUP;
#endif
shared float reduce_slots[REDUCE_SLOTS];

float group_reduce(float mine, bool take_max) {
#if SUBGROUP
    mine = take_max ? subgroupMax(mine) : subgroupAdd(mine);
    if (gl_SubgroupInvocationID == 0) reduce_slots[gl_SubgroupID] = mine;
    barrier();
    float whole = take_max ? -INFINITY : 0.0;
    [[unroll]] for (uint first = 0; first < REDUCE_SLOTS; first += SUBGROUP) {
        uint slot = first + gl_SubgroupInvocationID;
        if (slot < REDUCE_SLOTS) whole = take_max ? max(whole, reduce_slots[slot]) : whole + reduce_slots[slot];
    }
    whole = take_max ? subgroupMax(whole) : subgroupAdd(whole);
#else
    reduce_slots[thread] = mine;
    barrier();
    for (uint gap = WORKGROUP / 2; gap > 0; gap /= 2) {
        if (thread < gap) {
            float other = reduce_slots[thread + gap];
            mine = take_max ? max(mine, other) : mine + other;
            reduce_slots[thread] = mine;
        }
        barrier();
    }
    float whole = reduce_slots[0];
#endif
    // The next reduction reuses the slots.
    barrier();
    return whole;
}

float group_sum(float mine) { return group_reduce(mine, false); }
float group_max(float mine) { return group_reduce(mine, true); }
#endif

#endif
