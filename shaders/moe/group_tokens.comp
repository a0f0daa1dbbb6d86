// Groups the slots of an expert matmul by expert, for the matrix kernel. A slot is one of a token's choices.
//
// One workgroup counts, then fills `slots`, and lists in `jobs` each stretch of up to TILE_COLUMNS slots as
// (expert, first, count); the jobs left over get a count of zero. The last two buckets are for unknown
// experts and for the choice -1, whose jobs keep that number.
// The order within a bucket varies from run to run, and changes no result: columns do not affect each other.

const uint SUBGROUPS = WORKGROUP / SUBGROUP;
const uint PER_THREAD = (BUCKETS + WORKGROUP - 1) / WORKGROUP;
// The first subgroups, which hold all the buckets.
const uint BUCKET_SUBGROUPS = (BUCKETS - 1) / (PER_THREAD * SUBGROUP) + 1;

shared uint cursors[PER_THREAD * WORKGROUP];
shared uvec2 subgroup_totals[SUBGROUPS];

uint bucket_of(uint slot) {
    uint choice = divmod(slot, ids.ne.x);
    uint expert = load_index(ids, uvec4(choice, slot, 0, 0));
    return expert == ~0u ? BUCKETS - 1 : min(expert, BUCKETS - 2);
}

// A thread keeps the buckets of this many slots, so that a usual batch waits for memory once.
const uint HELD = 4;
#define FOR_MY_SLOTS(statement)                                                         \
    [[unroll]] for (uint i = 0; i < HELD; i++) {                                        \
        uint slot = i * WORKGROUP + thread, bucket = held[i];                           \
        if (slot < slot_count) statement;                                               \
    }                                                                                   \
    for (uint slot = HELD * WORKGROUP + thread; slot < slot_count; slot += WORKGROUP) { \
        uint bucket = bucket_of(slot);                                                  \
        statement;                                                                      \
    }

void main() {
    uint slot_count = ids.ne.x * ids.ne.y, my_first = thread * PER_THREAD;
    uint held[HELD];
    [[unroll]] for (uint i = 0; i < HELD; i++) held[i] = bucket_of(min(i * WORKGROUP + thread, slot_count - 1));
    for (uint i = 0; i < PER_THREAD; i++) cursors[my_first + i] = 0;
    barrier();
    FOR_MY_SLOTS(atomicAdd(cursors[bucket], 1))
    barrier();

    // Slots and jobs: in this thread's buckets, in those before them, and in all.
    uvec2 mine = uvec2(0), all = uvec2(0);
    for (uint i = 0; i < PER_THREAD; i++) {
        mine += uvec2(cursors[my_first + i], div_ceil(cursors[my_first + i], TILE_COLUMNS));
    }
    uvec2 before = subgroupExclusiveAdd(mine);
    if (gl_SubgroupInvocationID == SUBGROUP - 1) subgroup_totals[thread / SUBGROUP] = before + mine;
    barrier();
    [[unroll]] for (uint other = 0; other < BUCKET_SUBGROUPS; other++) {
        all += subgroup_totals[other];
        if (other < thread / SUBGROUP) before += subgroup_totals[other];
    }

    for (uint bucket = my_first; bucket < my_first + PER_THREAD; bucket++) {
        uint count = cursors[bucket];
        cursors[bucket] = before.x;
        for (uint done = 0; done < count; done += TILE_COLUMNS) {
            uint expert = bucket == BUCKETS - 1 ? ~0u : bucket;
            store_u32x4(advance(jobs, before.y++, 16), uvec4(expert, before.x + done, min(count - done, TILE_COLUMNS), 0));
        }
        before.x += count;
    }
    for (uint job = all.y + thread; job < job_count; job += WORKGROUP) store_u32x4(advance(jobs, job, 16), uvec4(0));
    barrier();
    FOR_MY_SLOTS(store_u32(advance(slots, atomicAdd(cursors[bucket], 1), 4), slot))
}
