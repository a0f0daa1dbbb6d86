// A convolution as an implicit GEMM: rows of weights times the lines of `patches.glsl`. A workgroup makes TILE_ROWS
// rows at TILE_PIXELS pixels, from `split_depth` of the taps; each split writes batches of its own, to be summed later.
//
// A TRANSPOSED convolution with stride s is s interleaved ordinary ones along each axis, each with every s-th weight
// in reverse. So there a row is a phase along x, a phase along y and a channel, and a pixel is a block of the result.
#include "expr/epilogue.glsl"
#include "vision/patches.glsl"

#if TRANSPOSED
uvec2 phases = uvec2(phases_x, phases_y);
#else
const uvec2 phases = uvec2(1);
#endif

uint row_tiles = div_ceil(result_channels * phases.x * phases.y, TILE_ROWS);
uint pixel_tiles = div_ceil(pixels, TILE_PIXELS);
uint split = group;
uint first_row = divmod(split, row_tiles) * TILE_ROWS;
uint first_pixel = divmod(split, pixel_tiles) * TILE_PIXELS;
uint first_tap = split * split_depth;
uint tap_count = min(depth - first_tap, split_depth);

// Phases and channel.
uvec3 row_at(uint row) { return TRANSPOSED != 0 ? unravel(row, uvec3(phases, 1)).xyw : uvec3(0, 0, row); }

uvec3 row_after(uvec3 row) {
    if (TRANSPOSED != 0 && row.x + 1 < phases.x) return uvec3(row.x + 1, row.yz);
    if (TRANSPOSED != 0 && row.y + 1 < phases.y) return uvec3(0, row.y + 1, row.z);
    return uvec3(0, 0, row.z + 1);
}

Line weight_line(uint index) {
    uvec3 row = row_at(index);
    Addr data = advance(weights, row.z * bytes_of(WEIGHT_TYPE), weight_batch_step);
    uvec3 end = row.z < result_channels ? window_span : uvec3(0);
#if TRANSPOSED
    // The later phases may be one weight short.
    uvec2 farthest = row.xy + (window.xy - 1) * phases;
    uvec3 first = uvec3(greaterThanEqual(farthest, uvec2(kernel_width, kernel_height)), 0);
    return make_line(data, sum_of(uvec4(farthest, 0, 0) * weight_steps), first, end);
#else
    return make_line(data, 0, uvec3(0), end);
#endif
}

uint weight_offset(uvec4 tap) {
    if (TRANSPOSED != 0) tap.xy = -(tap.xy * phases);
    return sum_of(tap * weight_steps);
}

struct Place {
    Addr data;
    // How many phases lie inside the result: none for a pixel past the last one.
    uvec2 room;
    // The pixel and the batch.
    uvec4 at;
};

Place place_of(uint pixel) {
    uvec4 at = unravel(pixel, grid.xyz) * uvec4(phases, 1, 1) + uvec4(0, 0, 0, split * grid.w);
#if TRANSPOSED
    uvec2 room = uvec2(result_width, result_height) - at.xy;
#else
    uvec2 room = phases;
#endif
    return Place(result_at(at), pixel < pixels ? room : uvec2(0), at);
}

bool is_in_result(Place place, uvec3 row) { return all(lessThan(row, uvec3(place.room, result_channels))); }

// Kernels finish many values before they put the first, since a store might alias the epilogue's loads.
float finished(Place place, uvec3 row, float value) {
    uvec4 at = SOLID != 0 ? uvec4(place.at.xyz, place.at.w * result_channels + row.z)
                          : uvec4(place.at.xy + row.xy, row.z, place.at.w);
    return with_epilogue(value, is_in_result(place, row) ? at : uvec4(0));
}

void put(Place place, uvec3 row, float value) {
    if (!is_in_result(place, row)) return;
    uvec2 bytes = row.xy * bytes_of(RESULT_TYPE);
    Addr pixel = advance(advance(place.data, bytes.y, result_steps.y), bytes.x, result_steps.x);
    store_as(RESULT_TYPE, in_channel(pixel, row.z), value);
}
