// The sum over a team of LANES neighbouring threads, a power of two. Whole subgroups must call it; where a team is not
// inside one, the whole workgroup.

#if LANES <= SUBGROUP
float team_sum(float mine) {
    [[unroll]] for (uint gap = LANES / 2; gap > 0; gap /= 2) mine += subgroupShuffleXor(mine, gap);
    return mine;
}
#else
#if SUBGROUP
const uint TEAM_SLOT = SUBGROUP;
#else
const uint TEAM_SLOT = 1;
#endif
shared float team_slots[WORKGROUP / TEAM_SLOT];

float team_sum(float mine) {
#if SUBGROUP
    mine = subgroupAdd(mine);
#endif
    if (thread % TEAM_SLOT == 0) team_slots[thread / TEAM_SLOT] = mine;
    barrier();
    float whole = 0.0;
    for (uint slot = 0; slot < LANES / TEAM_SLOT; slot++) whole += team_slots[thread / LANES * LANES / TEAM_SLOT + slot];
    barrier();
    return whole;
}
#endif
