// RMS_NORM and L2_NORM: scales each row by a function of its sum of squares.
#include "base/rms.glsl"
#include "base/rows.glsl"
#include "expr/quad_epilogue.glsl"

#define Item vec4
#define Summary float
#define NOTHING 0.0

Item fetch(Cursor cursor) { return load(src, cursor); }
Summary summarise(Item x, Cursor cursor) { return OP == OP_L2_NORM ? dot(x, x) : mean_square_part(x, 1.0 / float(shape.x)); }
Summary merge(Summary a, Summary b) { return a + b; }

Summary conclude(Summary squares) {
    return OP == OP_L2_NORM ? l2_factor(squares, epsilon) : rms_factor(squares, epsilon);
}

Item refine(Item x, Summary scale) { return x * scale; }
void emit(Item y, Cursor cursor, Summary scale) { store(dst, cursor, y); }

#include "base/row_passes.glsl"
