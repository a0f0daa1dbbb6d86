// Cuts dimensions 1 and 2 into square windows of `side`, `across` to a row; or, with JOIN, puts them together again.

uvec3 source_row(uvec3 row) {
#if JOIN
    return uvec3(row.xy % side, row.y / side * across + row.x / side);
#else
    return uvec3(uvec2(row.z % across, row.z / across) * side + row.xy, 0);
#endif
}

uint source_column(uint column) { return column; }

#include "vision/remap.glsl"
