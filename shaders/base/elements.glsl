// This thread's share of a grid made by `Launch::elements`: up to ELEMENTS_PER_THREAD columns of one row.
#ifndef ELEMENTS_GLSL
#define ELEMENTS_GLSL

#include "base/share.glsl"

Share my_share() {
    uint lanes = 1u << grid_lane_bits;
    uint chunks = (((grid_shape.x - 1) / ELEMENTS_PER_THREAD) >> grid_lane_bits) + 1;
    uint band = 0;
    if (chunks == 1) band = group;
    else if (group >= chunks) band = group / chunks;
    uvec3 row = nth_row(grid_shape, band * (uint(WORKGROUP) >> grid_lane_bits) + (thread >> grid_lane_bits));
    uint start = (group - band * chunks) * lanes * ELEMENTS_PER_THREAD;
    return share_of(row, start, thread & (lanes - 1), lanes, row.z < grid_shape.w ? grid_shape.x : 0);
}

#endif
