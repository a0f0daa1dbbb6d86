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
    FOR_EACH_GAP(1, TEAM) mine += from_teammate(mine, gap);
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

// Sums each of the first `count` numbers of `sums` over the team, with about one exchange for each: in every round a
// thread hands over half of its numbers and keeps the other half. `count` is a constant power of two, and the array is
// one longer. Number n ends in sums[n / TEAM] of lane n % TEAM.
// The rounds are spelt out, for the reason that `SPELT_OUT` gives.
#define TEAM_SUMS(sums, count)                                                                                      \
    TEAM_ROUND(sums, count, 1) TEAM_ROUND(sums, count, 2) TEAM_ROUND(sums, count, 4) TEAM_ROUND(sums, count, 8)     \
    TEAM_ROUND(sums, count, 16) TEAM_ROUND(sums, count, 32) TEAM_ROUND(sums, count, 64)
#define TEAM_ROUND(sums, count, gap)                                                                        \
    if (gap < TEAM) {                                                                                       \
        bool odd = (team_lane & gap) != 0;                                                                  \
        if (gap >= (count)) sums[0] += from_teammate(sums[0], gap);                                         \
        [[unroll]] for (uint i = 0; i < (count) / (2 * gap); i++) {                                         \
            float kept = odd ? sums[2 * i + 1] : sums[2 * i], given = odd ? sums[2 * i] : sums[2 * i + 1];  \
            sums[i] = kept + from_teammate(given, gap);                                                     \
        }                                                                                                   \
    }

float team_max(float mine) {
    FOR_EACH_GAP(1, TEAM) mine = max(mine, from_teammate(mine, gap));
    return mine;
}

uint team_or(uint mine) {
    FOR_EACH_GAP(1, TEAM) mine |= from_teammate(mine, gap);
    return mine;
}

#endif
