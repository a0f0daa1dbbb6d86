// Where a thread stands in a grid made by `ops::basic::rows`. A lane group takes a row, or one segment of a long
// row, in rounds of PER_THREAD quads a thread. `base/row_passes.glsl` is the rest of such a kernel.
#include "base/quads.glsl"

#define PASS_WHOLE 0
#define PASS_MEASURE 1
#define PASS_MERGE 2
#define PASS_APPLY 3

uint lanes = 1u << lane_bits;
uint lane = thread & (lanes - 1);
uint lane_group = group * (uint(WORKGROUP) >> lane_bits) + (thread >> lane_bits);

#if PASS == PASS_MEASURE || PASS == PASS_APPLY
uint row_number = lane_group / segments;
uint segment = lane_group - row_number * segments;
#else
uint row_number = lane_group;
const uint segment = 0;
#endif
uvec3 my_row = nth_row(shape, row_number);
bool has_row = my_row.z < shape.w;
uint row_end = has_row ? shape.x : 0;

// The distance between the summaries of segments in memory.
const uint STORED_BYTES = 16;

uint nth_start(uint round, uint i) { return ((segment * rounds + round) * PER_THREAD + i) * 4 * lanes; }
Cursor nth_cursor(uint round, uint i) { return cursor_of(my_row, nth_start(round, i), lane, lanes, row_end); }
