// dst += piece.

float value(uvec4 at) { return load(dst, at) + load(piece, at); }

#include "base/map.glsl"
