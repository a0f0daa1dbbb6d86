// Lays the indexer's queries out for indexer/indexer_matrices: each step's MMA_DIM rows as square f16 tiles, and each
// row's weight in `factors`. Row r of a step is token r % token_block of its block. A lane group takes one row; spare
// rows are zero.
#include "base/lane_group.glsl"
#include "indexer/half_range.glsl"
#include "indexer/queries.glsl"

const uint PARTS = LEN / 4 / LANE_GROUP;

void main() {
    uint nth = group * WORKGROUP + thread, row = nth / LANE_GROUP;
    uint line = row % MMA_DIM;
    uvec3 place = nth_row(uvec4(0, steps, token_blocks, 0), row / MMA_DIM);
    uvec3 at = uvec3(place.x * (MMA_DIM / token_block) + line / token_block, place.y * token_block + line % token_block, place.z);
    bool real = all(lessThan(at, q.ne.yzw));

    vec4 values[PARTS];
    float size = 0.0;
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        values[part] = real ? query_quad(row_of(q, at), 4 * (part * LANE_GROUP + group_lane)) : vec4(0);
        size = max(size, largest_size(values[part]));
    }
    float weight = real ? load(weights, uvec4(at.xy, 0, at.z)) : 0.0;
    vec2 scaling = into_half_range(lane_group_max(size));
    if (nth >= thread_count) return;

    Addr step_tiles = advance(tiles, row / MMA_DIM, 2 * MMA_DIM * LEN);
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        uint column = 4 * (part * LANE_GROUP + group_lane);
        uint element = (column / MMA_DIM * MMA_DIM + line) * MMA_DIM + column % MMA_DIM;
        store_u32x2(advance(step_tiles, 2 * element), as_f16(values[part] * scaling.x));
    }
    if (group_lane == 0) store_f32(advance(factors, row, 4), weight * scaling.y);
}
