// dst = softmax(src * scale + mask * slope). A sink joins its head's sum and has no column.
#include "base/alibi.glsl"
#include "base/rows.glsl"
#include "basic/exponentials.glsl"
#include "expr/quad_epilogue.glsl"

#define Item vec4
#define Summary vec2
#define NOTHING NO_EXPONENTIALS

#if HAS_MASK
float slope = max_bias > 0.0 ? alibi_slope(my_row.y, shape.z, max_bias) : 1.0;
uvec3 mask_row = repeated_row(mask, my_row);
#endif

Item fetch(Cursor cursor) {
    vec4 x = load(src, cursor) * scale;
#if HAS_MASK
    x += slope * load(mask, in_row(cursor, mask_row));
#endif
    return x;
}

Summary summarise(Item x, Cursor cursor) { return exponentials(x, cursor); }
Summary merge(Summary a, Summary b) { return merge_exponentials(a, b); }

Summary conclude(Summary row) {
#if HAS_SINKS
    row = merge(row, vec2(load(sinks, uvec4(my_row.y, 0, 0, 0)), 1));
#endif
    return vec2(row.x, 1.0 / row.y);
}

Item refine(Item x, Summary row) { return exp(x - row.x) * row.y; }
void emit(Item y, Cursor cursor, Summary row) { store(dst, cursor, y); }

#include "base/row_passes.glsl"
