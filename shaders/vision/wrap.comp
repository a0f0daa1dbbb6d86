// Reads the source as a torus, from `start` on: rolling, and circular padding.

uint wrapped(uint dim, uint index) { return modulo(index + start[dim], src.ne[dim]); }
uvec3 source_row(uvec3 row) { return uvec3(wrapped(1, row.x), wrapped(2, row.y), wrapped(3, row.z)); }
uint source_column(uint column) { return wrapped(0, column); }

#include "vision/remap.glsl"
