// Each row of src is quantised into a row of dst. A team takes one block, and each of its threads eight elements.
#include "movement/convert.glsl"
#include "base/team.glsl"

// A byte of nibbles holds elements half a span apart, so a thread takes four from each half.
const uint BLOCK_LEN = 8 * TEAM;
const bool IN_ORDER = FORMAT == TYPE_Q1_0 || FORMAT == TYPE_Q2_0 || FORMAT == TYPE_Q8_0;
const uint SPAN = IN_ORDER ? 8 : FORMAT == TYPE_NVFP4 ? 16 : 32;

// The first element of the team's block, and the block that it becomes.
Addr source, block;
// False where the thread only keeps its team company.
bool wanted;

#include "movement/encoders.glsl"

void main() {
    uint nth = group * WORKGROUP + team_thread;
    wanted = nth < thread_count;
    nth = min(nth, thread_count - 1) / TEAM;
    uint blocks = src.ne.x / BLOCK_LEN, column = nth % blocks;
    uvec3 row = nth_row(src.ne, nth / blocks);

    source = element_of(src, uvec4(column * BLOCK_LEN, row));
    uint first = team_lane / (SPAN / 8) * SPAN + team_lane % (SPAN / 8) * 4;
    vec4 low = load_quad(src, source, first, QUADS != 0), high = load_quad(src, source, first + SPAN / 2, QUADS != 0);
#if INDEXED
    row.x = load_index(indexes, uvec4(row.x, row.yz % indexes.ne.yz, 0));
    wanted = wanted && row.x < dst.ne.y;
#endif
    block = element_of(dst, uvec4(column, row));
    encode(low, high);
}
