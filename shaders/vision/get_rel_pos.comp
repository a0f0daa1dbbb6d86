// For each key (dimension 1) and query (dimension 2), the row of the table for their distance.

uvec3 source_row(uvec3 row) { return uvec3(dst.ne.y - 1 - row.x + row.y, 0, 0); }
uint source_column(uint column) { return column; }

#include "vision/remap.glsl"
