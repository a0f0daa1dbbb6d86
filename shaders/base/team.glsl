// The sum over a team of LANES neighbouring threads, a power of two that is no more than a subgroup.
// Whole subgroups must call it; without subgroups, the whole workgroup.

#if SUBGROUP
float team_sum(float mine) {
    [[unroll]] for (uint gap = LANES / 2; gap > 0; gap /= 2) mine += subgroupShuffleXor(mine, gap);
    return mine;
}
#else
shared float team_slots[WORKGROUP];

float team_sum(float mine) {
    team_slots[thread] = mine;
    barrier();
    float whole = 0.0;
    for (uint other = 0; other < LANES; other++) whole += team_slots[thread / LANES * LANES + other];
    barrier();
    return whole;
}
#endif
