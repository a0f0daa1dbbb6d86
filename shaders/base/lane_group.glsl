// Lane groups of LANE_GROUP neighbouring threads, a power of two, that combine values in a fixed order.
// Whole subgroups must make the same calls; where a lane group is not inside one, the whole workgroup.
#ifndef LANE_GROUP_GLSL
#define LANE_GROUP_GLSL

// With STRIDED_LANES the lane groups of a subgroup are interleaved, so that neighbours load the same bytes.
#if SUBGROUP >= LANE_GROUP && defined(STRIDED_LANES)
const uint LANE_STRIDE = SUBGROUP / LANE_GROUP;
#else
const uint LANE_STRIDE = 1;
#endif

#if SUBGROUP >= LANE_GROUP
uint shuffle_xor(uint mine, uint gap) { return subgroupShuffleXor(mine, gap * LANE_STRIDE); }
#else
shared uint lane_group_slots[WORKGROUP];

uint shuffle_xor(uint mine, uint gap) {
    lane_group_slots[thread] = mine;
    barrier();
    uint theirs = lane_group_slots[thread ^ gap];
    barrier();
    return theirs;
}
#endif

uint group_lane = thread / LANE_STRIDE % LANE_GROUP;
uint nth_lane_group = thread / (LANE_STRIDE * LANE_GROUP) * LANE_STRIDE + thread % LANE_STRIDE;

float shuffle_xor(float mine, uint gap) { return uintBitsToFloat(shuffle_xor(floatBitsToUint(mine), gap)); }

#if SUBGROUP >= LANE_GROUP
float lane_group_sum(float mine) {
    FOR_EACH_GAP(1, LANE_GROUP) mine += shuffle_xor(mine, gap);
    return mine;
}

float lane_group_max(float mine) {
    FOR_EACH_GAP(1, LANE_GROUP) mine = max(mine, shuffle_xor(mine, gap));
    return mine;
}
#else
// Two barriers in all, where exchanges would take two each.
float lane_group_reduce(float mine, bool take_max) {
    const uint SLOT = SUBGROUP > 0 ? SUBGROUP : 1;
#if SUBGROUP
    mine = take_max ? subgroupMax(mine) : subgroupAdd(mine);
#endif
    if (thread % SLOT == 0) lane_group_slots[thread / SLOT] = floatBitsToUint(mine);
    barrier();
    float whole = take_max ? -INFINITY : 0.0;
    for (uint slot = 0; slot < LANE_GROUP / SLOT; slot++) {
        float part = uintBitsToFloat(lane_group_slots[thread / LANE_GROUP * LANE_GROUP / SLOT + slot]);
        whole = take_max ? max(whole, part) : whole + part;
    }
    barrier();
    return whole;
}

float lane_group_sum(float mine) { return lane_group_reduce(mine, false); }
float lane_group_max(float mine) { return lane_group_reduce(mine, true); }
#endif

// Sums each of the first `count` numbers of `sums` over the lane group, with about one exchange for each: in every
// round a thread hands over half of its numbers and keeps the other half. `count` is a constant power of two, and the
// array is one longer. Number n ends in sums[n / LANE_GROUP] of lane n % LANE_GROUP.
// The rounds are spelt out, for the reason that `SPELT_OUT` gives.
#define LANE_GROUP_SUMS(sums, count)                                                                            \
    SUM_ROUND(sums, count, 1) SUM_ROUND(sums, count, 2) SUM_ROUND(sums, count, 4) SUM_ROUND(sums, count, 8)     \
    SUM_ROUND(sums, count, 16) SUM_ROUND(sums, count, 32) SUM_ROUND(sums, count, 64)
#define SUM_ROUND(sums, count, gap)                                                                         \
    if (gap < LANE_GROUP) {                                                                                 \
        bool odd = (group_lane & gap) != 0;                                                                 \
        if (gap >= (count)) sums[0] += shuffle_xor(sums[0], gap);                                           \
        [[unroll]] for (uint i = 0; i < (count) / (2 * gap); i++) {                                         \
            float kept = odd ? sums[2 * i + 1] : sums[2 * i], given = odd ? sums[2 * i] : sums[2 * i + 1];  \
            sums[i] = kept + shuffle_xor(given, gap);                                                       \
        }                                                                                                   \
    }

uint lane_group_or(uint mine) {
    FOR_EACH_GAP(1, LANE_GROUP) mine |= shuffle_xor(mine, gap);
    return mine;
}

#endif
