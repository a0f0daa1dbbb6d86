// Looks through a mask once for all layers. For each tile of rows of prefill.comp and each WORD_KEYS keys it stores a
// bit for each key that some row sees, and whether any value is other than zero. A thread takes a key.

const uint WORDS = WORKGROUP / WORD_KEYS;
shared uint seen[WORDS], biased[WORDS];

void main() {
    uint chunks = block_mask_bytes / (8 * WORDS), row_count = tokens * gqa_group;
    uint view = group / chunks, key = group % chunks * WORKGROUP + thread;
    uvec3 place = nth_row(uvec4(1, div_ceil(row_count, tile_rows), mask.ne.zw), view);
    if (thread < WORDS) seen[thread] = biased[thread] = 0;
    barrier();

    bool is_seen = false, is_biased = key >= key_count;
    if (key < key_count) {
        uint last = (min((place.x + 1) * tile_rows, row_count) - 1) / gqa_group;
        for (uint token = place.x * tile_rows / gqa_group; token <= last; token++) {
            float value = load(mask, uvec4(key, token, place.yz));
            is_seen = is_seen || !is_masked(value);
            is_biased = is_biased || value != 0.0;
        }
#if ROW_LIST
        uint row = load_index(row_list, uvec4(key, place.z, 0, 0));
        is_seen = is_seen && int(row) >= 0;
        is_biased = is_biased || row >= cache_rows;
#endif
    }
    if (is_seen) atomicOr(seen[thread / WORD_KEYS], 1u << (thread % WORD_KEYS));
    if (is_biased) atomicOr(biased[thread / WORD_KEYS], 1u);
    barrier();
    if (thread < WORDS) {
        store_u32x2(advance(block_masks, group * WORDS + thread, 8), uvec2(seen[thread], biased[thread]));
    }
}
