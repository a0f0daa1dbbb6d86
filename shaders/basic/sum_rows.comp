// dst = the sum of each row, times `factor`.
#include "base/rows.glsl"

#define Item vec4
#define Summary float
#define NOTHING 0.0

Item fetch(Cursor cursor) { return load(src, cursor); }
Summary summarise(Item x, Cursor cursor) { return sum_of(x); }
Summary merge(Summary a, Summary b) { return a + b; }
void report(Summary sum) { store(dst, uvec4(0, my_row), sum * factor); }

#include "base/row_passes.glsl"
