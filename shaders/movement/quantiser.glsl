// What the kernels that quantise share. Each row of src becomes a row of dst, and a lane group takes one block of
// BLOCK_LEN.
#include "base/lane_group.glsl"
#include "movement/convert.glsl"
#include "movement/exact.glsl"

// Elements that are all smaller than this get no scale from a fit.
const float NEGLIGIBLE = 1e-15;

// The first element of the lane group's block, and the block that it becomes.
Addr source, block;
// False where the thread only keeps its lane group company.
bool wanted;

void find_block() {
    uint nth = group * WORKGROUP + thread;
    wanted = nth < thread_count;
    nth = min(nth, thread_count - 1) / LANE_GROUP;
    uint blocks = src.ne.x / BLOCK_LEN, column = nth % blocks;
    uvec3 row = nth_row(src.ne, nth / blocks);
    source = element_of(src, uvec4(column * BLOCK_LEN, row));
#if INDEXED
    row.x = load_index(indexes, uvec4(row.x, row.yz % indexes.ne.yz, 0));
    wanted = wanted && row.x < dst.ne.y;
#endif
    block = element_of(dst, uvec4(column, row));
}

float larger_in_size(float earlier, float later) { return abs(later) > abs(earlier) ? later : earlier; }

// The lane group's first value of the greatest size, with its sign.
float lane_group_extreme(float mine) {
    FOR_EACH_GAP(1, LANE_GROUP) {
        float theirs = shuffle_xor(mine, gap);
        mine = (group_lane & gap) == 0 ? larger_in_size(mine, theirs) : larger_in_size(theirs, mine);
    }
    return mine;
}

uint pack_fields(uvec4 fields, uint width) {
    return fields.x | (fields.y << width) | (fields.z << (2 * width)) | (fields.w << (3 * width));
}

void put8(uint offset, uint bits) {
    if (wanted) store_u8(advance(block, offset), bits);
}

void put16(uint offset, uint bits) {
    if (FORMAT == TYPE_MXFP4) {
        put8(offset, bits);
        put8(offset + 1, bits >> 8);
    } else if (wanted) {
        store_u16(advance(block, offset), bits);
    }
}

void put32(uint offset, uint bits) {
    put16(offset, bits);
    put16(offset + 2, bits >> 16);
}

void put_half(uint offset, float value) {
    if (group_lane == 0) put16(offset, to_f16(value));
}
