// Pads with zeros. An index in the padding before the source wraps, and so is past its end too.

uvec3 source_row(uvec3 row) { return row - before.yzw; }
uint source_column(uint column) { return column - before.x; }

#include "vision/remap.glsl"
