// Copies the columns of `mask` that each row picks. A pick is a column, or with blocks, a list of columns; one without
// a score above minus infinity is dropped. The columns in `extra` follow the picks.
#include "base/quads.glsl"

const uint NO_COLUMN = ~0u;

uint picked_column(uint slot, uvec3 row) {
#if HAS_EXTRA
    if (slot >= picked) return load_index(extra, uvec4(slot - picked, row));
#endif
#if HAS_BLOCKS
    uint pick = load_index(picks, uvec4(slot / blocks.ne.x, row));
    if (pick >= blocks.ne.y) return NO_COLUMN;
#else
    uint pick = load_index(picks, uvec4(slot, row));
#endif
#if HAS_SCORES
    if (pick >= scores.ne.x || !(load(scores, uvec4(pick, row)) > -INFINITY)) return NO_COLUMN;
#endif
#if HAS_BLOCKS
    return load_index(blocks, uvec4(slot % blocks.ne.x, pick, 0, 0));
#else
    return pick;
#endif
}

void main() {
    if (global_thread >= thread_count) return;
    uvec3 row = nth_row(dst.ne, global_thread / slots);
    uint column = picked_column(global_thread % slots, row);
    if (column < dst.ne.x) store(dst, uvec4(column, row), load(mask, uvec4(column, repeated_row(mask, row))));
}
