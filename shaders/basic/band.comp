// Copies either a band of `src` or all but that band, and stores `filler` elsewhere.
// The band is the elements from `nearest` to `farthest` columns to the right of the diagonal.
#include "base/elements.glsl"
#include "base/quads.glsl"

void main() {
    Cursor cursor = my_cursor();
    uvec4 at = columns(cursor);
    bvec4 kept;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint gap = at[i] - cursor.row.x;
        kept[i] = (at[i] >= cursor.row.x && gap >= nearest && gap <= farthest) == (keeps_band != 0);
    }
    vec4 values = vec4(filler);
    if (any(kept)) values = mix(values, load(src, cursor), kept);
    store(dst, cursor, values);
}
