// Teams of TEAM neighbouring threads, a power of two, that combine values in a fixed order.
// Whole subgroups must make the same calls; where a team is not inside one, the whole workgroup.
// `team_thread` stands in for `thread`.
#ifndef TEAM_GLSL
#define TEAM_GLSL

#if SUBGROUP >= TEAM
uint team_thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;

uint from_teammate(uint mine, uint gap) { return subgroupShuffleXor(mine, gap); }
#else
uint team_thread = thread;
shared uint team_slots[WORKGROUP];

uint from_teammate(uint mine, uint gap) {
    team_slots[thread] = mine;
    barrier();
    uint theirs = team_slots[thread ^ gap];
    barrier();
    return theirs;
}
#endif

uint team_lane = team_thread % TEAM;

float from_teammate(float mine, uint gap) { return uintBitsToFloat(from_teammate(floatBitsToUint(mine), gap)); }

#if SUBGROUP >= TEAM
float team_sum(float mine) {
    [[unroll]] for (uint gap = 1; gap < TEAM; gap *= 2) mine += from_teammate(mine, gap);
    return mine;
}
#else
// Two barriers in all, where exchanges would take two each.
float team_sum(float mine) {
    const uint SLOT = SUBGROUP > 0 ? SUBGROUP : 1;
#if SUBGROUP
    mine = subgroupAdd(mine);
#endif
    if (thread % SLOT == 0) team_slots[thread / SLOT] = floatBitsToUint(mine);
    barrier();
    float whole = 0.0;
    for (uint slot = 0; slot < TEAM / SLOT; slot++) whole += uintBitsToFloat(team_slots[thread / TEAM * TEAM / SLOT + slot]);
    barrier();
    return whole;
}
#endif

float team_max(float mine) {
    [[unroll]] for (uint gap = 1; gap < TEAM; gap *= 2) mine = max(mine, from_teammate(mine, gap));
    return mine;
}

uint team_or(uint mine) {
    [[unroll]] for (uint gap = 1; gap < TEAM; gap *= 2) mine |= from_teammate(mine, gap);
    return mine;
}

#endif
