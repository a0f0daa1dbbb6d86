// For each row, an i64: how many words of `a` equal those of `b`, or without COMPARES, the sum of the counts in `a`.
#include "base/rows.glsl"

#define Item uint
#define Summary uint
#define NOTHING 0u

Item fetch(Cursor cursor) {
    uvec4 at = columns(cursor);
    uint count = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (at[i] >= cursor.end) continue;
        uint word = load_u32(element_of(a, uvec4(at[i], cursor.row)));
#if COMPARES
        word = uint(word == load_u32(element_of(b, uvec4(at[i], cursor.row))));
#endif
        count += word;
    }
    return count;
}

Summary summarise(Item count, Cursor cursor) { return count; }
Summary merge(Summary left, Summary right) { return left + right; }

void report(Summary count) {
    Addr p = row_of(dst, my_row);
    store_u32(p, count);
    store_u32(advance(p, 4), 0);
}

#include "base/row_passes.glsl"
