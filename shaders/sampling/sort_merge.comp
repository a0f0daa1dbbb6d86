// Merges each WAYS sorted runs of `run` columns into one. A thread places one element, by searching the other runs.

void main() {
    uint groups_per_row = div_ceil(keys.ne.x, WORKGROUP);
    uint row_number = group / groups_per_row;
    uvec4 at = uvec4((group - row_number * groups_per_row) * WORKGROUP + thread, nth_row(keys.ne, row_number));
    if (at.x >= keys.ne.x) return;
    Addr row = row_of(keys, at.yzw);
    uint key = load_u32(advance(row, at.x, 4)), column = load_u32(element_of(columns, at));
    uint my_run = at.x >> findMSB(run), my_way = my_run % WAYS, runs = ((keys.ne.x - 1) >> findMSB(run)) + 1;

    // The searches advance together, so that their loads overlap.
    uint start[WAYS - 1], size[WAYS - 1], bound[WAYS - 1], before[WAYS - 1];
    [[unroll]] for (uint i = 0; i < WAYS - 1; i++) {
        uint other = my_run - my_way + i + uint(i >= my_way);
        start[i] = other < runs ? other * run : 0;
        size[i] = other < runs ? min(run, keys.ne.x - start[i]) : 0;
        // An element goes after its equals in earlier runs.
        bound[i] = key + uint(other < my_run);
        before[i] = 0;
    }
    for (uint gap = run; gap > 0; gap /= 2) {
        uint probe[WAYS - 1];
        [[unroll]] for (uint i = 0; i < WAYS - 1; i++) {
            probe[i] = ~0u;
            if (gap <= size[i] - before[i]) probe[i] = load_u32(advance(row, start[i] + before[i] + gap - 1, 4));
        }
        [[unroll]] for (uint i = 0; i < WAYS - 1; i++) before[i] += probe[i] < bound[i] ? gap : 0;
    }

    at.x -= my_way * run;
    [[unroll]] for (uint i = 0; i < WAYS - 1; i++) at.x += before[i];
    if (at.x >= dst.ne.x) return;
    store_u32(element_of(dst, at), column);
#if !LAST
    store_u32(element_of(dst_keys, at), key);
#endif
}
