// dst[i, j] = the sum over k of a[i, k] * b[j, k], in f32. A workgroup takes a square tile of one matrix.
#include "base/quads.glsl"

const uint DEPTH = 16;
const uint TILE_QUADS = TILE / 4;
// A thread sums four columns of this many rows.
const uint ROWS = TILE * TILE_QUADS / WORKGROUP;

shared vec4 a_tile[DEPTH][TILE_QUADS];
shared vec4 b_tile[DEPTH][TILE_QUADS];

Cursor quad_at(Tensor t, uint column, uvec3 row) { return Cursor(row, column, 1, row.x < t.ne.y ? t.ne.x : 0); }

void main() {
    uvec4 tiles = uvec4(div_ceil(dst.ne.x, TILE), div_ceil(dst.ne.y, TILE), dst.ne.zw);
    uvec3 place = nth_row(tiles, group / tiles.x);
    uvec2 corner = uvec2(group % tiles.x, place.x) * TILE;
    uvec2 a_matrix = place.yz / (dst.ne.zw / a.ne.zw);
    uint quad = thread % TILE_QUADS, row_block = thread / TILE_QUADS;

    vec4 sums[ROWS];
    [[unroll]] for (uint j = 0; j < ROWS; j++) sums[j] = vec4(0);
    for (uint slab = 0; slab < div_ceil(a.ne.y, DEPTH); slab++) {
        [[unroll]] for (uint first = 0; first < DEPTH; first += WORKGROUP / TILE_QUADS) {
            uint k = first + row_block;
            a_tile[k][quad] = load(a, quad_at(a, corner.x + 4 * quad, uvec3(slab * DEPTH + k, a_matrix)));
            b_tile[k][quad] = load(b, quad_at(b, corner.y + 4 * quad, uvec3(slab * DEPTH + k, place.yz)));
        }
        barrier();
        [[unroll]] for (uint k = 0; k < DEPTH; k++) {
            [[unroll]] for (uint j = 0; j < ROWS; j++) {
                sums[j] += a_tile[k][quad] * b_tile[k][row_block * (ROWS / 4) + j / 4][j % 4];
            }
        }
        barrier();
    }
    [[unroll]] for (uint j = 0; j < ROWS; j++) {
        store(dst, quad_at(dst, corner.x + 4 * quad, uvec3(corner.y + row_block * ROWS + j, place.yz)), sums[j]);
    }
}
