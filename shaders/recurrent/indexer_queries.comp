// Lays the indexer's queries out for recurrent/indexer_matrices: each step's SIDE rows as square f16 tiles, and each
// row's weight in `factors`. Row r of a step is token r % band of its band. A team takes one row; spare rows are zero.
#include "base/team.glsl"
#include "recurrent/half_range.glsl"
#include "recurrent/queries.glsl"

const uint PARTS = LEN / 4 / TEAM;

void main() {
    uint nth = group * WORKGROUP + team_thread, row = nth / TEAM;
    uint line = row % SIDE;
    uvec3 place = nth_row(uvec4(0, steps, bands, 0), row / SIDE);
    uvec3 at = uvec3(place.x * (SIDE / band) + line / band, place.y * band + line % band, place.z);
    bool real = all(lessThan(at, q.ne.yzw));

    vec4 values[PARTS];
    float size = 0.0;
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        values[part] = real ? query_quad(row_of(q, at), 4 * (part * TEAM + team_lane)) : vec4(0);
        size = max(size, largest_size(values[part]));
    }
    float weight = real ? load(weights, uvec4(at.xy, 0, at.z)) : 0.0;
    vec2 scaling = into_half_range(team_max(size));
    if (nth >= thread_count) return;

    Addr step_tiles = advance(tiles, row / SIDE, 2 * SIDE * LEN);
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        uint column = 4 * (part * TEAM + team_lane);
        uint element = (column / SIDE * SIDE + line) * SIDE + column % SIDE;
        store_u32x2(advance(step_tiles, 2 * element), as_halves(values[part] * scaling.x));
    }
    if (team_lane == 0) store_f32(advance(factors, row, 4), weight * scaling.y);
}
