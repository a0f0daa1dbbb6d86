// The plain convolution, all in f32. A thread owns a few pixels in every row of the tile; the weights are shared.
#include "vision/convolution.glsl"

const uint MY_PIXELS = TILE_PIXELS / WORKGROUP;
// Taps whose loads are in flight together.
const uint BURST = 8;
const uint LOADERS = WORKGROUP / TILE_ROWS;

shared uvec2 taps[STEP];
shared uint weight_offsets[STEP];
shared float tile[STEP][TILE_ROWS];

Line lines[MY_PIXELS];
float sums[MY_PIXELS][TILE_ROWS];

void load_weights(Line line) {
    uint bits[STEP / LOADERS];
    [[unroll]] for (uint i = 0; i < STEP / LOADERS; i++) {
        uint tap = thread / TILE_ROWS + i * LOADERS;
        bits[i] = gather(line, WEIGHT_TYPE, uvec2(weight_offsets[tap], taps[tap].y));
    }
    [[unroll]] for (uint i = 0; i < STEP / LOADERS; i++) {
        tile[thread / TILE_ROWS + i * LOADERS][thread % TILE_ROWS] = value_of(WEIGHT_TYPE, bits[i]);
    }
}

void add_burst(uint first) {
    uint bits[BURST][MY_PIXELS];
    [[unroll]] for (uint i = 0; i < BURST; i++) {
        [[unroll]] for (uint p = 0; p < MY_PIXELS; p++) bits[i][p] = gather(lines[p], IMAGE_TYPE, taps[first + i]);
    }
    [[unroll]] for (uint i = 0; i < BURST; i++) {
        [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
            float weight = tile[first + i][row];
            [[unroll]] for (uint p = 0; p < MY_PIXELS; p++) sums[p][row] += weight * value_of(IMAGE_TYPE, bits[i][p]);
        }
    }
}

void main() {
    Line my_weights = weight_line(first_row + thread % TILE_ROWS);
    [[unroll]] for (uint p = 0; p < MY_PIXELS; p++) {
        lines[p] = patch_line(first_pixel + p * WORKGROUP + thread);
        [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) sums[p][row] = 0;
    }

    for (uint done = 0; done < tap_count; done += STEP) {
        if (thread < STEP) {
            uvec4 tap = unravel(first_tap + done + thread, window.xyz);
            taps[thread] = patch_tap(tap);
            weight_offsets[thread] = weight_offset(tap);
        }
        barrier();
        load_weights(my_weights);
        barrier();
        uint count = first_pixel + thread < pixels ? min(tap_count - done, STEP) : 0;
        [[dont_unroll]] for (uint first = 0; first < count; first += BURST) add_burst(first);
        barrier();
    }

    [[unroll]] for (uint p = 0; p < MY_PIXELS; p++) {
        Place place = place_of(first_pixel + p * WORKGROUP + thread);
        uvec3 row = row_at(first_row);
#if EPILOGUE_LENGTH
        uvec3 early = row;
        [[unroll]] for (uint i = 0; i < TILE_ROWS; i++, early = row_after(early)) {
            sums[p][i] = finished(place, early, sums[p][i]);
        }
#endif
        [[unroll]] for (uint i = 0; i < TILE_ROWS; i++) {
            put(place, row, sums[p][i]);
            row = row_after(row);
        }
    }
}
