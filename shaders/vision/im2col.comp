// Writes the matrix of patches out. Loads run along pixels and stores along taps, so a tile turns in shared memory.
#include "vision/patches.glsl"

// A chunk is 16 bytes of the result.
const uint CHUNK_TAPS = RESULT_TYPE == TYPE_F32 ? 4 : 8;
const uint TILE_CHUNKS = TILE_TAPS / CHUNK_TAPS;
const uint LOADERS = WORKGROUP / TILE_PIXELS;
const uint LOADS = TILE_CHUNKS / LOADERS;

shared uvec2 taps[TILE_TAPS];
shared Addr starts[TILE_PIXELS];
// The spare chunk spreads a column over the banks.
shared uvec4 tile[TILE_PIXELS][TILE_CHUNKS + 1];

uint converted(uint bits) {
    if (IMAGE_TYPE == RESULT_TYPE) return bits;
    float value = value_of(IMAGE_TYPE, bits);
    return RESULT_TYPE == TYPE_F32 ? floatBitsToUint(value) : RESULT_TYPE == TYPE_F16 ? to_f16(value) : to_bf16(value);
}

void load_tile(Line line, uint count) {
    uint bits[LOADS][CHUNK_TAPS];
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint first = (thread / TILE_PIXELS + i * LOADERS) * CHUNK_TAPS;
        if (first >= count) continue;
        [[unroll]] for (uint j = 0; j < CHUNK_TAPS; j++) bits[i][j] = gather(line, IMAGE_TYPE, taps[first + j]);
    }
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint chunk = thread / TILE_PIXELS + i * LOADERS;
        if (chunk * CHUNK_TAPS >= count) continue;
        uvec4 words = uvec4(0);
        [[unroll]] for (uint j = 0; j < CHUNK_TAPS; j++) {
            words[j * 4 / CHUNK_TAPS] |= converted(bits[i][j]) << (j * 8 * bytes_of(RESULT_TYPE) % 32);
        }
        tile[thread % TILE_PIXELS][chunk] = words;
    }
}

void store_line(uint line, uint count) {
    uint lane = thread % TILE_CHUNKS;
#if WHOLE_CHUNKS
    if (lane * CHUNK_TAPS < count) store_u32x4(advance(starts[line], lane * 16), tile[line][lane]);
#else
    for (uint tap = lane; tap < count; tap += TILE_CHUNKS) {
        uint word = tile[line][tap / CHUNK_TAPS][tap % CHUNK_TAPS * 4 / CHUNK_TAPS];
        if (RESULT_TYPE == TYPE_F32) store_u32(in_channel(starts[line], tap), word);
        else store_u16(in_channel(starts[line], tap), word >> (16 * (tap % 2)));
    }
#endif
}

void main() {
    uint pixel_tile = group;
    uint first_tap = divmod(pixel_tile, div_ceil(depth, TILE_TAPS)) * TILE_TAPS;
    uint first_pixel = pixel_tile * TILE_PIXELS;
    uint count = min(depth - first_tap, TILE_TAPS);
    uint pixel = first_pixel + thread % TILE_PIXELS;

    if (thread < TILE_TAPS) taps[thread] = patch_tap(unravel(first_tap + thread, window.xyz));
    Line line = patch_line(pixel);
    if (thread >= WORKGROUP - TILE_PIXELS) {
        starts[thread % TILE_PIXELS] = in_channel(result_at(unravel(pixel, grid.xyz)), first_tap);
    }
    barrier();
    load_tile(line, count);
    barrier();
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint stored = (thread + i * WORKGROUP) / TILE_CHUNKS;
        if (first_pixel + stored < pixels) store_line(stored, count);
    }
}
