// Sorts runs of 2^run_bits columns in shared memory, equal values in the order of their columns.
// Runs double in length: each element finds its place by a binary search of the neighbouring run.
// Short rows share a tile.
#include "sampling/keys.glsl"

const uint PER_THREAD = TILE / WORKGROUP;

shared uint tile_keys[TILE];
shared uint tile_columns[TILE];

// The column and the row that a place in the tile stands for.
uvec4 position_of(uint place) {
    uint run = group * (uint(TILE) >> run_bits) + (place >> run_bits);
    uint row = LAST != 0 ? run : run / runs_per_row;
    uint first = LAST != 0 ? 0 : (run - row * runs_per_row) << run_bits;
    return uvec4(first + (place & ((1u << run_bits) - 1)), nth_row(src.ne, row));
}

// Row indexes sort in ascending order only, with the negative ones last.
uint load_key(uvec4 at) {
    return src.type == TYPE_I32 ? min(load_index(src, at), NAN_KEY) : key_of(load(src, at), descending != 0);
}

void main() {
    uvec4 at[PER_THREAD];
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        uint place = i * WORKGROUP + thread;
        at[i] = position_of(place);
        bool present = at[i].x < src.ne.x && at[i].w < src.ne.w;
        tile_keys[place] = present ? load_key(at[i]) : PADDING_KEY;
        tile_columns[place] = at[i].x;
    }
    barrier();

    for (uint run = 1; run < 1u << run_bits; run *= 2) {
        uint key[PER_THREAD], column[PER_THREAD], bound[PER_THREAD], found[PER_THREAD];
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            uint place = i * WORKGROUP + thread;
            key[i] = tile_keys[place];
            column[i] = tile_columns[place];
            // An element of the second run goes after its equals in the first.
            bound[i] = key[i] + uint((place & run) != 0);
            found[i] = (place ^ run) & ~(run - 1);
        }
        for (uint gap = run / 2; gap > 0; gap /= 2) {
            [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
                found[i] += tile_keys[found[i] + gap - 1] < bound[i] ? gap : 0;
            }
        }
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            found[i] = (found[i] & (run - 1)) + uint(tile_keys[found[i]] < bound[i]);
        }
        barrier();
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            uint place = ((i * WORKGROUP + thread) & ~run) + found[i];
            tile_keys[place] = key[i];
            tile_columns[place] = column[i];
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        uint place = i * WORKGROUP + thread;
        if (at[i].x >= dst.ne.x || at[i].w >= dst.ne.w) continue;
        store_u32(element_of(dst, at[i]), tile_columns[place]);
#if !LAST
        store_u32(element_of(dst_keys, at[i]), tile_keys[place]);
#endif
    }
}
