// Pads each row with its mirror image, without repeating the end points.

uvec3 source_row(uvec3 row) { return row; }

uint source_column(uint column) {
    int last = int(src.ne.x) - 1;
    return uint(last - abs(last - abs(int(column - before))));
}

#include "vision/remap.glsl"
