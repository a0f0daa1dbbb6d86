// Resizes by repeating or dropping elements.
#include "vision/nearest.glsl"

uvec3 source_row(uvec3 row) { return uvec3(nearest(1, row.x), nearest(2, row.y), nearest(3, row.z)); }
uint source_column(uint column) { return nearest(0, column); }

#include "vision/remap.glsl"
