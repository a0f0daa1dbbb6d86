// The prompt kernels' way through the keys, TILE at a time, for a workgroup's TILE_ROWS rows. Those are tokens times the
// `gqa_group` heads that read the same keys. Tiles that the mask hides are skipped, and keys that it hides from all the
// rows are never read. The kernel stages what is fetched here, in rows of K_OCTETS and V_OCTETS.

// Neighbouring threads share a key, so that each works out few addresses. In a pass, a thread takes one octet.
const uint KEY_THREADS = max(WORKGROUP / TILE, 8);
const uint MY_KEYS = TILE * KEY_THREADS / WORKGROUP;
const uint K_PASSES = MY_KEYS * ((K_OCTETS - 1) / KEY_THREADS + 1), V_PASSES = MY_KEYS * ((V_OCTETS - 1) / KEY_THREADS + 1);

uint key_in(uint pass) { return pass % MY_KEYS * (WORKGROUP / KEY_THREADS) + thread / KEY_THREADS; }
uint octet_in(uint pass) { return pass / MY_KEYS * KEY_THREADS + thread % KEY_THREADS; }
// For a constant number of octets, most passes need no comparison.
bool is_among(uint pass, uint octets) { return (pass / MY_KEYS + 1) * KEY_THREADS <= octets || octet_in(pass) < octets; }
// Past the end of a row of `len`, its last octet comes again.
uint octet_to_read(uint pass, uint len) { return is_among(pass, len / 8) ? octet_in(pass) : len / 8 - 1; }

Addr all_keys, all_values, all_masks, my_block_mask, my_list;
// With HALF_KEYS or HALF_VALUES, those come from `halves`, where to_f16.comp has put them in that order.
#ifndef HALF_KEYS
#define HALF_KEYS 0
#define HALF_VALUES 0
#endif
Addr half_keys, half_values;
#if HALF_KEYS
uvec4 key_bytes[K_PASSES];
#define fetch_key_octet(row, octet) load_u32x4(advance(half_keys, (row) * 2 * DK + 16 * (octet)))
#else
k_Octet key_bytes[K_PASSES];
#define fetch_key_octet(row, octet) k_fetch_octet(advance(all_keys, row, k.nb.y), octet)
#endif
#if HALF_VALUES
uvec4 value_bytes[V_PASSES];
#define fetch_value_octet(row, octet) load_u32x4(advance(half_values, (row) * 2 * DV + 16 * (octet)))
#else
v_Octet value_bytes[V_PASSES];
#define fetch_value_octet(row, octet) v_fetch_octet(advance(all_values, row, v.nb.y), octet)
#endif

// Where a head starts in a copy of `cache` with rows of `len`.
Addr half_head(Addr start, Tensor cache, uint len, uint head, uint batch) {
    uvec4 strides = 2 * len * uvec4(0, 1, cache.ne.y, cache.ne.y * cache.ne.z);
    return head_of(Tensor(start, cache.ne, strides, TYPE_F16), head, batch);
}

// What block_mask.comp found: a bit for each key that some row sees, and whether any mask value is other than zero.
struct Tile {
    uint index;
    uvec2 seen;
    uvec2 biases;
};

bool is_biased(Tile tile) { return tile.biases != uvec2(0); }

uint end_tile;
// Looked up a round early, so that nothing waits for it.
Tile ahead;

Tile look_up(uint index) {
    if (index >= end_tile) return Tile(index, uvec2(0), uvec2(0));
#if MASK
    Addr view = advance(my_block_mask, index, TILE == 64 ? 16 : 8);
    uvec4 found = TILE == 64 ? load_u32x4(view) : uvec4(load_u32x2(view), 0, 0);
    return Tile(index, found.xz, found.yw);
#else
    uint left = key_count - index * TILE;
    uvec2 counts = min(uvec2(left, left - min(left, 32u)), 32u);
    return Tile(index, uvec2(bitfieldInsert(0u, ~0u, 0, int(counts.x)), bitfieldInsert(0u, ~0u, 0, int(counts.y))), uvec2(left < TILE));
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

// What a workgroup does.
struct Work {
    uint first_row, row_count, first_head, batch, kv_split;
};

Work start_tiles() {
    uint row_count = q.ne.y * gqa_group, row_tiles = div_ceil(row_count, TILE_ROWS);
    uint rest = group, kv_split = SPLIT_KV != 0 ? divmod(rest, kv_splits) : 0;
    uvec3 place = nth_row(uvec4(1, divide(q.ne.z, gqa_group), row_tiles, q.ne.w), rest);
    // Late tokens see the most keys, so they start first. After `late_tiles`, the earliest go to the cores of the latest.
    uint row_tile = place.y < late_tiles ? row_tiles - 1 - place.y : place.y - late_tiles;
    uint first_head = place.x * gqa_group, batch = place.z;
    all_keys = head_of(k, first_head, batch);
    all_values = head_of(v, first_head, batch);
#if HALF_KEYS || HALF_VALUES
    half_keys = half_head(halves, k, DK, first_head, batch);
    half_values = half_head(advance(halves, HALF_KEYS * 2 * DK * k.ne.y * k.ne.z * k.ne.w), v, DV, first_head, batch);
#endif
#if ROW_LIST
    my_list = row_of(row_list, uvec3(batch, 0, 0));
#endif
#if MASK
    uvec2 plane = mask_plane(first_head, batch);
    all_masks = row_of(mask, uvec3(0, plane));
    my_block_mask = advance(block_masks, (plane.y * mask.ne.z + plane.x) * row_tiles + row_tile, block_mask_bytes);
#endif
    end_tile = div_ceil(min((kv_split + 1) * split_keys, key_count), TILE);
    ahead = look_up(kv_split * split_keys / TILE);
    return Work(row_tile * TILE_ROWS, row_count, first_head, batch, kv_split);
}

// Head, token and batch. Rows past the end repeat the last one, and are not to be stored.
uvec3 place_of(Work work, uint row) {
    uint token = min(row, work.row_count - 1), head = divmod(token, gqa_group);
    return uvec3(work.first_head + head, token, work.batch);
}

// The next tile that some row sees. Past the last one, tiles have no keys.
Tile next_tile() {
    if (MASK != 0 && ahead.index < end_tile && ahead.seen == uvec2(0)) ahead = look_up(first_seen(ahead.index + 1));
    Tile next = ahead;
    ahead = look_up(next.index + 1);
    return next;
}

bool is_seen(Tile tile, uint key) { return ((TILE <= 32 || key < 32 ? tile.seen.x : tile.seen.y) >> (key % 32) & 1) != 0; }

uint cache_row(uint key) {
#if ROW_LIST
    uint row = load_u32(advance(my_list, key, row_list.nb.x));
    return row < k.ne.y ? row : 0;
#else
    return key;
#endif
}

// Of this thread's keys. In place of one that no row sees comes the first, so that no load is under a branch.
void find_rows(Tile tile, out uint rows[MY_KEYS]) {
    [[unroll]] for (uint n = 0; n < MY_KEYS; n++) {
        rows[n] = cache_row(is_seen(tile, key_in(n)) ? tile.index * TILE + key_in(n) : 0);
    }
}

void fetch_keys(Tile tile) {
    uint rows[MY_KEYS];
    find_rows(tile, rows);
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        key_bytes[pass] = fetch_key_octet(rows[pass % MY_KEYS], octet_to_read(pass, DK));
    }
}

void fetch_values(Tile tile) {
#if !SHARED_TILE
    uint rows[MY_KEYS];
    find_rows(tile, rows);
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        value_bytes[pass] = fetch_value_octet(rows[pass % MY_KEYS], octet_to_read(pass, DV));
    }
#endif
}

// What is added to a token's score for a key, before ALiBi's slope.
float bias_of(uint token, uint key) {
    float bias = 0.0;
#if MASK
    bias = load(mask, advance(all_masks, token, mask.nb.y), key);
#endif
#if ROW_LIST
    uint row = load_u32(advance(my_list, key, row_list.nb.x));
    if (row >= k.ne.y) bias = int(row) < 0 || is_masked(bias) ? -INFINITY : NAN;
#endif
    return bias;
}
