// Brings TILE keys and their values from the cache into shared memory as f16, in steps: fetch, and after a barrier,
// stage. With SHARED_TILE each value is the start of its key, and is loaded with it.

// Octets in a row. An odd pitch keeps neighbouring rows in different banks.
const uint K_OCTETS = SLICES * K_STEPS * MMA_DIM / 8, V_OCTETS = SLICES * V_STEPS * MMA_DIM / 8;
const uint K_PITCH = K_OCTETS | 1, V_PITCH = SHARED_TILE != 0 ? K_PITCH : V_OCTETS | 1;
const uint K_PASSES = (TILE * K_OCTETS + WORKGROUP - 1) / WORKGROUP, V_PASSES = (TILE * V_OCTETS + WORKGROUP - 1) / WORKGROUP;

#if SHARED_TILE
shared uvec4 key_tile[TILE * K_PITCH];
#define value_tile key_tile
#else
shared uvec4 key_tile[TILE * K_PITCH], value_tile[TILE * V_PITCH];
#endif

// Whether this thread, and whether any, has met a reason to do some row again: see attention/exact.glsl.
bool found_misfit = false;
shared bool has_misfits;

Addr all_keys, all_values, my_block_mask, my_list;
k_Octet key_bytes[K_PASSES];
v_Octet value_bytes[V_PASSES];

// What block_mask.comp found: a bit for each key that some row sees, and whether any mask value is other than zero.
struct Tile {
    uint index;
    uvec2 seen;
    bool biased;
};

uint end_tile;
// Looked up a round early, so that nothing waits for it.
Tile ahead;

Tile look_up(uint index) {
    if (index >= end_tile) return Tile(index, uvec2(0), false);
#if MASK
    Addr view = advance(my_block_mask, index, TILE == 64 ? 16 : 8);
    uvec4 found = TILE == 64 ? load_u32x4(view) : uvec4(load_u32x2(view), 0, 0);
    return Tile(index, found.xz, (found.y | found.w) != 0);
#else
    uint left = key_count - index * TILE;
    uvec2 counts = min(uvec2(left, left - min(left, 32u)), 32u);
    return Tile(index, uvec2(bitfieldInsert(0u, ~0u, 0, int(counts.x)), bitfieldInsert(0u, ~0u, 0, int(counts.y))), left < TILE);
#endif
}

// The first tile from `index` on that some row sees, or `end_tile`. Each lane looks at one, so a long gap takes few
// waits.
uint first_seen(uint index) {
    while (true) {
        Tile mine = look_up(index + gl_SubgroupInvocationID);
        uvec4 stops = subgroupBallot(mine.index >= end_tile || mine.seen != uvec2(0));
        if (stops != uvec4(0)) return min(index + subgroupBallotFindLSB(stops), end_tile);
        index += SUBGROUP;
    }
}

void start_tiles(uint first, uint end) {
    end_tile = end;
    ahead = look_up(first);
}

// The next tile that some row sees. Past the last one, tiles have no keys.
Tile next_tile() {
    if (MASK != 0 && ahead.index < end_tile && ahead.seen == uvec2(0)) ahead = look_up(first_seen(ahead.index + 1));
    Tile next = ahead;
    ahead = look_up(next.index + 1);
    return next;
}

// Whether octet `n` of a tile whose rows have `octets` is read, rather than taken as zero.
bool is_read(Tile tile, uint n, uint octets, uint len) {
    uint key = n / octets;
    return key < TILE && 8 * (n % octets) < len && ((key < 32 ? tile.seen.x : tile.seen.y) >> (key % 32) & 1) != 0;
}

uint cache_row(uint key) {
#if ROW_LIST
    uint row = load_u32(advance(my_list, key, row_list.nb.x));
    return row < k.ne.y ? row : 0;
#else
    return key;
#endif
}

// The row of the cache that octet `n` lies in. In place of what is not read comes the first, so that no load is under a
// branch.
uint cache_row(Tile tile, uint n, uint octets, uint len) {
    return cache_row(is_read(tile, n, octets, len) ? tile.index * TILE + n / octets : 0);
}

void fetch_keys(Tile tile) {
    uint key_rows[K_PASSES];
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        key_rows[pass] = cache_row(tile, pass * WORKGROUP + thread, K_OCTETS, DK);
    }
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        key_bytes[pass] = k_fetch_octet(advance(all_keys, key_rows[pass], k.nb.y), min(n % K_OCTETS, DK / 8 - 1));
    }
}

void fetch_values(Tile tile) {
#if !SHARED_TILE
    uint value_rows[V_PASSES];
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        value_rows[pass] = cache_row(tile, pass * WORKGROUP + thread, V_OCTETS, DV);
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        value_bytes[pass] = v_fetch_octet(advance(all_values, value_rows[pass], v.nb.y), min(n % V_OCTETS, DV / 8 - 1));
    }
#endif
}

bool are_finite(uvec4 halves) {
    precise f16vec2 zeros = f16vec2(0);
    [[unroll]] for (uint i = 0; i < 4; i++) zeros = fma(unpackFloat2x16(halves[i]), f16vec2(0), zeros);
    return (packFloat2x16(zeros) & 0x7fff7fffu) == 0;
}

// Zeros in place of an octet that is not finite: a weight of zero would not cancel that.
void screen(inout uvec4 halves) {
    bool fits = are_finite(halves);
    found_misfit = found_misfit || !fits;
    halves = mix(uvec4(0), halves, bvec4(fits));
}

// What is f16 in the cache and seen by every row needs no look, as those rows should all get it.
bool needs_screening(uint type, Tile tile) { return type != TYPE_F16 || tile.biased; }

void stage_keys(Tile tile) {
    // A masked key's score is replaced anyway, so keys that are f16 need zeros only in their padding.
    const bool IS_PLAIN = SHARED_TILE == 0 && K_TYPE == TYPE_F16;
    uvec4 halves[K_PASSES];
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        bool is_wanted = IS_PLAIN ? 8 * (n % K_OCTETS) < DK : is_read(tile, n, K_OCTETS, DK);
        halves[pass] = mix(uvec4(0), k_octet_f16(key_bytes[pass], n % K_OCTETS), bvec4(is_wanted));
    }
    if (!IS_PLAIN && needs_screening(K_TYPE, tile)) {
        [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) screen(halves[pass]);
    }
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        if (n < TILE * K_OCTETS) key_tile[n / K_OCTETS * K_PITCH + n % K_OCTETS] = halves[pass];
    }
}

void stage_values(Tile tile) {
#if !SHARED_TILE
    uvec4 halves[V_PASSES];
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        halves[pass] = mix(uvec4(0), v_octet_f16(value_bytes[pass], n % V_OCTETS), bvec4(is_read(tile, n, V_OCTETS, DV)));
    }
    if (needs_screening(V_TYPE, tile)) {
        [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) screen(halves[pass]);
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        uint n = pass * WORKGROUP + thread;
        if (n < TILE * V_OCTETS) value_tile[n / V_OCTETS * V_PITCH + n % V_OCTETS] = halves[pass];
    }
#endif
}
