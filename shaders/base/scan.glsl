// Running sums, in a fixed order, over lane groups of `lanes` neighbouring threads: a power of two. Every thread must
// call it.
// Include it once for each type, with `Scanned` defined as the type and SCAN_SLOTS as a name for its shared memory.

#if SUBGROUP
shared Scanned SCAN_SLOTS[WORKGROUP / SUBGROUP];

Scanned scan_subgroup(Scanned mine, uint lanes, out Scanned total) {
    uint id = gl_SubgroupInvocationID, lane = id & (lanes - 1);
    FOR_EACH_GAP(1, SUBGROUP) {
        Scanned earlier = subgroupShuffle(mine, (id - gap) % SUBGROUP);
        if (lane >= gap) mine += earlier;
    }
    total = subgroupShuffle(mine, id | (lanes - 1));
    Scanned before = subgroupShuffle(mine, (id - 1) % SUBGROUP);
    return lane > 0 ? before : Scanned(0);
}

// The sum over the lane group's earlier threads.
Scanned scan_lane_group(Scanned mine, uint lanes, out Scanned total) {
    Scanned before = scan_subgroup(mine, min(lanes, SUBGROUP), total);
    if (lanes <= SUBGROUP) return before;
    if (gl_SubgroupInvocationID == 0) SCAN_SLOTS[gl_SubgroupID] = total;
    barrier();
    uint count = lanes / SUBGROUP, first = gl_SubgroupID & ~(count - 1);
    total = Scanned(0);
    for (uint start = first; start < first + count; start += SUBGROUP) {
        uint slot = start + gl_SubgroupInvocationID;
        Scanned part, offsets = scan_subgroup(slot < first + count ? SCAN_SLOTS[slot] : Scanned(0), SUBGROUP, part);
        if (gl_SubgroupID - start < SUBGROUP) before += total + subgroupShuffle(offsets, gl_SubgroupID - start);
        total += part;
    }
    // The next scan reuses the slots.
    barrier();
    return before;
}
#else
shared Scanned SCAN_SLOTS[WORKGROUP];

Scanned scan_lane_group(Scanned mine, uint lanes, out Scanned total) {
    uint lane = thread & (lanes - 1);
    SCAN_SLOTS[thread] = mine;
    barrier();
    for (uint gap = 1; gap < lanes; gap *= 2) {
        if (lane >= gap) mine += SCAN_SLOTS[thread - gap];
        barrier();
        SCAN_SLOTS[thread] = mine;
        barrier();
    }
    total = SCAN_SLOTS[thread | (lanes - 1)];
    Scanned before = lane > 0 ? SCAN_SLOTS[thread - 1] : Scanned(0);
    barrier();
    return before;
}
#endif

#undef Scanned
#undef SCAN_SLOTS
