// This thread's share of a grid made by `Launch::elements`: up to ELEMENTS_PER_THREAD columns of one row.
#ifndef ELEMENTS_GLSL
#define ELEMENTS_GLSL

struct Share {
    // Its indexes along dimensions 1 to 3.
    uvec3 row;
    uint first;
    // Neighbouring threads take neighbouring columns, so a thread's own are this far apart.
    uint step;
    // The end of the row, or zero for a thread past the last row.
    uint end;
};

Share my_share() {
    uint lanes = 1u << grid_lane_bits;
    uint chunks = div_ceil(grid_shape.x, lanes * ELEMENTS_PER_THREAD);
    uint band = group / chunks;
    uvec3 row = nth_row(grid_shape, band * (uint(WORKGROUP) >> grid_lane_bits) + (thread >> grid_lane_bits));
    uint first = (group - band * chunks) * lanes * ELEMENTS_PER_THREAD + (thread & (lanes - 1));
    return Share(row, first, lanes, row.z < grid_shape.w ? grid_shape.x : 0);
}

#endif
