// This thread's cursor in a grid made by `Launch::elements`: up to ELEMENTS_PER_THREAD columns of one row.
#ifndef ELEMENTS_GLSL
#define ELEMENTS_GLSL

#include "base/cursor.glsl"

Cursor my_cursor() {
    uint lanes = 1u << grid_lane_bits;
    uint chunks = (((grid_shape.x - 1) / ELEMENTS_PER_THREAD) >> grid_lane_bits) + 1;
    uint row_block = 0;
    if (chunks == 1) row_block = group;
    else if (group >= chunks) row_block = group / chunks;
    uvec3 row = nth_row(grid_shape, row_block * (uint(WORKGROUP) >> grid_lane_bits) + (thread >> grid_lane_bits));
    uint start = (group - row_block * chunks) * lanes * ELEMENTS_PER_THREAD;
    return cursor_of(row, start, thread & (lanes - 1), lanes, row.z < grid_shape.w ? grid_shape.x : 0);
}

#endif
