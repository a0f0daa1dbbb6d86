// Reductions of a subgroup's integers, by shuffles. The built-in ones lose lanes on NVIDIA's driver, so
// `gpu/compile.rs` refuses them for integers.

uint subgroup_or(uint mine) {
    FOR_EACH_GAP(1, SUBGROUP) mine |= subgroupShuffleXor(mine, gap);
    return mine;
}

uint subgroup_max(uint mine) {
    FOR_EACH_GAP(1, SUBGROUP) mine = max(mine, subgroupShuffleXor(mine, gap));
    return mine;
}

uint subgroup_min(uint mine) {
    FOR_EACH_GAP(1, SUBGROUP) mine = min(mine, subgroupShuffleXor(mine, gap));
    return mine;
}
