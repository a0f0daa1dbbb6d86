// RMS_NORM and L2_NORM: scales each row by a function of its sum of squares.
#include "base/rows.glsl"
#include "base/tail.glsl"

#define Item vec4
#define Summary float
#define NOTHING 0.0

Item fetch(Share share) { return load(src, share); }
// RMS_NORM sums each square's part of the mean, which is finite whenever the squares are.
Summary summarise(Item x, Share share) { return dot(OP == OP_L2_NORM ? x : x * (1.0 / float(shape.x)), x); }
Summary merge(Summary a, Summary b) { return a + b; }

Summary conclude(Summary squares) {
    return OP == OP_L2_NORM ? 1.0 / max(sqrt(squares), epsilon) : inversesqrt(squares + epsilon);
}

Item refine(Item x, Summary scale) { return x * scale; }
void emit(Item y, Share share, Summary scale) { store(dst, share, y); }

#include "base/row_passes.glsl"
