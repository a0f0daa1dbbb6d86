// An expression of each row of x, whose result is its last store. A lane group takes a row.
#include "base/lane_group.glsl"

uint own_start(uint i) { return 4 * (i * LANE_GROUP + group_lane); }
#define row_sum lane_group_sum
#define row_max lane_group_max
#include "expr/row.glsl"

void main() {
    uint nth = group * WORKGROUP + thread;
    // Spare threads repeat the last row, as the reductions need them all.
    uvec3 row = nth_row(x.ne, min(nth, thread_count - 1) / LANE_GROUP);
    fetch_row(row);
    evaluate_row(row, nth < thread_count);
}
