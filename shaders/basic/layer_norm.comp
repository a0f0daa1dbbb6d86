// NORM and GROUP_NORM: gives each row a mean of 0 and a variance of 1.
#include "base/rows.glsl"
#include "expr/quad_epilogue.glsl"

#define Item vec4
// The mean, the squared distances from it, and the count. Sums of raw squares would cancel when the mean is large.
#define Summary vec3
#define NOTHING vec3(0)

Item fetch(Cursor cursor) { return load(src, cursor); }

Summary summarise(Item x, Cursor cursor) {
    vec4 present = vec4(inside(cursor));
    float count = sum_of(present), mean = x.x + dot(x - x.x, present) / max(count, 1.0);
    vec4 distances = (x - mean) * present;
    return vec3(mean, dot(distances, distances), count);
}

Summary merge(Summary a, Summary b) {
    if (a.z == 0.0) return b;
    float count = a.z + b.z, gap = b.x - a.x, shift = gap * (b.z / count);
    return vec3(a.x + shift, a.y + b.y + gap * shift * a.z, count);
}

Summary conclude(Summary row) { return vec3(row.x, inversesqrt(row.y / float(shape.x) + epsilon), 0); }

Item refine(Item x, Summary row) { return (x - row.x) * row.y; }
void emit(Item y, Cursor cursor, Summary row) { store(dst, cursor, y); }

#include "base/row_passes.glsl"
