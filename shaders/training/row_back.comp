// The gradient of RMS_NORM, whose input is `src` and whose epsilon is `setting`;
// or of SOFT_MAX, whose result is `src` and whose scale is `setting`.
#include "base/rows.glsl"

struct Item {
    vec4 x;
    vec4 dy;
};
// The sums of x dy and of x x.
#define Summary vec2
#define NOTHING vec2(0)

Item fetch(Cursor cursor) { return Item(load(src, cursor), load(gradient, cursor)); }
Summary summarise(Item item, Cursor cursor) { return vec2(dot(item.x, item.dy), dot(item.x, item.x)); }
Summary merge(Summary a, Summary b) { return a + b; }

#if OP == OP_RMS_NORM_BACK
Summary conclude(Summary sums) {
    float count = float(shape.x), mean_square = sums.y / count + setting;
    return vec2(sums.x / count / mean_square, inversesqrt(mean_square));
}

void emit(Item item, Cursor cursor, Summary row) { store(dst, cursor, (item.dy - item.x * row.x) * row.y); }
#else
Summary conclude(Summary sums) { return sums; }
void emit(Item item, Cursor cursor, Summary row) { store(dst, cursor, setting * (item.dy - row.x) * item.x); }
#endif

#include "base/row_passes.glsl"
