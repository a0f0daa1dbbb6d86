// The whole of a kernel that summarises each row, in a fixed order. After `base/rows.glsl`, the kernel defines:
//
//   Item, Summary                      types; a Summary is a scalar or a vector
//   NOTHING                            the summary of no columns
//   Item fetch(Cursor)
//   Summary summarise(Item, Cursor)    NOTHING for a quad that is past the end
//   Summary merge(Summary, Summary)    associative and commutative
//
// and, where the host sets REWRITES, `Summary conclude(Summary)` and `void emit(Item, Cursor, Summary concluded)`;
// otherwise `void report(Summary)`, which one thread of each row calls. A kernel with an epilogue also defines
// `Item refine(Item, Summary concluded)`, which comes before it. All of a round's epilogues come before its stores,
// so that their loads do not wait for those.

#if SUBGROUP
shared Summary lane_group_slots[WORKGROUP / SUBGROUP];

Summary merge_neighbours(Summary mine, uint count) {
    FOR_EACH_GAP(1, SUBGROUP) {
        if (gap < count) mine = merge(mine, subgroupShuffleXor(mine, gap));
    }
    return mine;
}

Summary merge_lane_group(Summary mine) {
    mine = merge_neighbours(mine, lanes);
    if (lanes <= SUBGROUP) return mine;
    if (gl_SubgroupInvocationID == 0) lane_group_slots[gl_SubgroupID] = mine;
    barrier();
    uint count = lanes / SUBGROUP, first = gl_SubgroupID & ~(count - 1);
    mine = lane_group_slots[first + (gl_SubgroupInvocationID & (count - 1))];
#if WORKGROUP > SUBGROUP * SUBGROUP
    for (uint slot = gl_SubgroupInvocationID + SUBGROUP; slot < count; slot += SUBGROUP) {
        mine = merge(mine, lane_group_slots[first + slot]);
    }
#endif
    return merge_neighbours(mine, count);
}
#else
shared Summary lane_group_slots[WORKGROUP];

Summary merge_lane_group(Summary mine) {
    lane_group_slots[thread] = mine;
    barrier();
    for (uint gap = lanes / 2; gap > 0; gap /= 2) {
        if (lane < gap) {
            lane_group_slots[thread] = merge(lane_group_slots[thread], lane_group_slots[thread + gap]);
        }
        barrier();
    }
    return lane_group_slots[thread - lane];
}
#endif

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Stored { Summary summary; };

Item held[PER_THREAD];

// All loads of a round are in flight before the first is used.
void fetch_round(uint round) {
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) held[i] = fetch(nth_cursor(round, i));
}

void main() {
#if defined(EPILOGUE_LENGTH) && HURRIED
    Operands operands[PER_THREAD];
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) operands[i] = fetch_operands(nth_cursor(0, i));
#endif
    Summary mine = NOTHING;
#if PASS == PASS_WHOLE || PASS == PASS_MEASURE
    [[dont_unroll]] for (uint round = 0; round < rounds; round++) {
        fetch_round(round);
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) mine = merge(mine, summarise(held[i], nth_cursor(round, i)));
    }
#else
#if PASS == PASS_APPLY
    fetch_round(rounds - 1);
#endif
    for (uint part = lane; has_row && part < parts; part += lanes) {
        mine = merge(mine, Stored(advance(summaries_in, row_number * parts + part, STORED_BYTES)).summary);
    }
#endif
    Summary whole = merge_lane_group(mine);
    if (!has_row) return;

#if PASS == PASS_MEASURE || PASS == PASS_MERGE && REWRITES
    if (lane == 0) Stored(advance(summaries_out, lane_group, STORED_BYTES)).summary = whole;
#elif REWRITES
    whole = conclude(whole);
    // Backwards: the last round is still in registers, and those before it are the likeliest to be in cache.
    [[dont_unroll]] for (uint round = rounds - 1;; round--) {
#if defined(EPILOGUE_LENGTH) && HURRIED
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) held[i] = epilogue(refine(held[i], whole), operands[i]);
#elif defined(EPILOGUE_LENGTH)
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            held[i] = with_epilogue(refine(held[i], whole), nth_cursor(round, i));
        }
#endif
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) emit(held[i], nth_cursor(round, i), whole);
        if (round == 0) break;
        fetch_round(round - 1);
    }
#else
    if (lane == 0) report(whole);
#endif
}
