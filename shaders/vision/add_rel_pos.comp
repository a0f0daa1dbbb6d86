// A row of `scores` is a square of keys. Each gains the bias of its column and the bias of its row.

float value(uvec4 at) {
    uint side = by_column.ne.x;
    uvec3 query = uvec3(at.y % by_column.ne.y, at.y / by_column.ne.y, at.z);
    return load(scores, at) + load(by_row, uvec4(at.x / side, query)) + load(by_column, uvec4(at.x % side, query));
}

#include "base/map.glsl"
