// Reductions over a subgroup, by shuffles. For integers the built-in ones lose lanes on NVIDIA's driver, so
// `gpu/compile.rs` refuses those.
#ifndef SHUFFLE_REDUCE_GLSL
#define SHUFFLE_REDUCE_GLSL

float subgroup_sum(float mine) {
    FOR_EACH_GAP(1, SUBGROUP) mine += subgroupShuffleXor(mine, gap);
    return mine;
}

uint subgroup_or(uint mine) {
    FOR_EACH_GAP(1, SUBGROUP) mine |= subgroupShuffleXor(mine, gap);
    return mine;
}

uint subgroup_max(uint mine) {
    FOR_EACH_GAP(1, SUBGROUP) mine = max(mine, subgroupShuffleXor(mine, gap));
    return mine;
}

// The least of four lanes, whose shuffles share one wait.
uint least_of_four(uint mine, uint gap) {
    uint least = gap < SUBGROUP ? min(mine, subgroupShuffleXor(mine, gap)) : mine;
    if (2 * gap >= SUBGROUP) return least;
    return min(least, min(subgroupShuffleXor(mine, 2 * gap), subgroupShuffleXor(mine, 3 * gap)));
}

uint subgroup_min(uint mine) { return least_of_four(least_of_four(least_of_four(least_of_four(mine, 1), 4), 16), 64); }

#endif
