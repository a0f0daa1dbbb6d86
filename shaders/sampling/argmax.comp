// The column of each row's largest value; of several, the last.
#include "base/rows.glsl"
#include "sampling/keys.glsl"

#define Item vec4
// A key and its column.
#define Summary uvec2
#define NOTHING uvec2(PADDING_KEY, 0)

Item fetch(Cursor cursor) { return load(src, cursor); }

Summary merge(Summary a, Summary b) { return a.x < b.x || a.x == b.x && a.y > b.y ? a : b; }

Summary summarise(Item x, Cursor cursor) {
    Summary best = NOTHING;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint key = key_of(x[i], true);
        if (inside(cursor)[i] && key <= best.x) best = uvec2(key, columns(cursor)[i]);
    }
    return best;
}

void report(Summary best) { store_u32(element_of(dst, uvec4(my_row.x, 0, 0, 0)), best.y); }

#include "base/row_passes.glsl"
