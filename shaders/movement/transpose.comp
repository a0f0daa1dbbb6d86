// A copy whose source is packed along dimension 1. A workgroup turns one square tile in shared memory, so that
// neighbouring threads both read and write neighbouring elements.
#include "movement/chunk.glsl"

const uint LINES_AT_ONCE = WORKGROUP / TILE;
const uint PASSES = TILE / LINES_AT_ONCE;

// The spare column spreads each column over the memory banks.
shared uint tile[TILE][TILE + 1];

void main() {
    uvec2 tiles = uvec2(div_ceil(shape.x, TILE), div_ceil(shape.y, TILE));
    uvec3 place = nth_row(uvec4(0, tiles.y, shape.zw), group / tiles.x);
    uvec4 corner = uvec4(group % tiles.x * TILE, place.x * TILE, place.yz);
    uvec2 left = shape.xy - corner.xy;
    uint lane = thread % TILE, line = thread / TILE;

    Addr from = chunk_at(src, src_strides, corner + uvec4(line, lane, 0, 0));
    uint held[PASSES];
    [[unroll]] for (uint i = 0; i < PASSES; i++) {
        bool inside = lane < left.y && line + i * LINES_AT_ONCE < left.x;
        held[i] = inside ? load_chunk(advance(from, i * LINES_AT_ONCE, src_strides.x)).x : 0;
    }
    [[unroll]] for (uint i = 0; i < PASSES; i++) {
        tile[line + i * LINES_AT_ONCE][lane] = converted(uvec4(held[i], 0, 0, 0)).x;
    }
    barrier();

    Addr to = chunk_at(dst, dst_strides, corner + uvec4(lane, line, 0, 0));
    [[unroll]] for (uint i = 0; i < PASSES; i++) {
        if (lane < left.x && line + i * LINES_AT_ONCE < left.y) {
            store_chunk(advance(to, i * LINES_AT_ONCE, dst_strides.y), uvec4(tile[lane][line + i * LINES_AT_ONCE]));
        }
    }
}
