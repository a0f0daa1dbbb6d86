// Reads the source as a torus, from `start` on: rolling, and circular padding.

uvec3 source_row(uvec3 row) { return (row + start.yzw) % src.ne.yzw; }
uint source_column(uint column) { return (column + start.x) % src.ne.x; }

#include "vision/remap.glsl"
