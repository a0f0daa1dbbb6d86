// The matrix kernel's main loop for many columns: the input passes through shared memory a slice at a time, and one
// slice is multiplied while the next one's loads are in flight.

const uint COLUMNS_AT_ONCE = WORKGROUP / SHARERS;
const uint MY_COLUMNS = (TILE_COLUMNS + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;

shared uvec4 input_bands[BUFFERS * 2 * TILE_COLUMNS * PITCH];
uint input_places[MY_COLUMNS];
uvec4 next_input[MY_COLUMNS][2];

uint band_start(uint turn, uint side, uint column) { return ((2 * turn + side) * TILE_COLUMNS + column) * PITCH; }

void fetch_input(uint slice) {
    [[unroll]] for (uint n = 0; n < 2 * MY_COLUMNS; n++) next_input[n / 2][n % 2] = fetch_octet(input_places[n / 2], slice, n % 2);
}

void stage_input(uint turn) {
    [[unroll]] for (uint n = 0; n < 2 * MY_COLUMNS; n++) {
        uint column = n / 2 * COLUMNS_AT_ONCE + thread / SHARERS;
        if (TILE_COLUMNS % COLUMNS_AT_ONCE == 0 || column < TILE_COLUMNS) {
            input_bands[band_start(turn, n % 2, column) + sharer] = next_input[n / 2][n % 2];
        }
    }
}

#if KNOWN_LAYOUT
void multiply_band(uint turn, uint side) {
    Left lefts[2][DOWN];
    [[unroll]] for (uint n = 0; n < 2 * DOWN; n++) lefts[n / DOWN][n % DOWN] = decoded_left(n % DOWN, 2 * side + n / DOWN);
    [[unroll]] for (uint a = 0; a < ACROSS; a++) {
        uint start = band_start(turn, side, a * SIDE) + lane;
        uvec4 first = input_bands[start], second = input_bands[start + SUBGROUP];
        [[unroll]] for (uint n = 0; n < 2 * DOWN; n++) {
            sums[n % DOWN][a] = coopMatMulAdd(lefts[n / DOWN][n % DOWN], input_right(first, second, n / DOWN), sums[n % DOWN][a]);
        }
    }
}
#else
void multiply_band(uint turn, uint side) {
    stage_weights(side);
    [[unroll]] for (uint octet = 0; octet < SHARERS; octet += SIDE / 8) {
        Left lefts[DOWN];
        [[unroll]] for (uint d = 0; d < DOWN; d++) lefts[d] = staged_left(d, octet);
        [[unroll]] for (uint a = 0; a < ACROSS; a++) {
            Right right;
            coopMatLoad(right, input_bands, band_start(turn, side, a * SIDE) + octet, PITCH, COLUMN_MAJOR);
            [[unroll]] for (uint d = 0; d < DOWN; d++) sums[d][a] = coopMatMulAdd(lefts[d], right, sums[d][a]);
        }
    }
}
#endif

void start_weights(uint first_step) { fetch_weights(0, first_step * SHARERS + sharer); }

bool multiply(uint first_step, uint end_step) {
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) input_places[c] = input_place(c * COLUMNS_AT_ONCE + thread / SHARERS);
    fetch_input(first_step * w_RUNS);
    [[dont_unroll]] for (uint step = first_step; step < end_step; step++) {
        uint unit = step * SHARERS + sharer;
        [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
            uint turn = (step * w_RUNS + run) % BUFFERS;
            if (BUFFERS == 1) barrier();
            stage_input(turn);
            fetch_input(min(step * w_RUNS + run + 1, end_step * w_RUNS - 1));
            decode_run(0, unit, run);
            if (run == w_RUNS - 1) fetch_weights(0, unit + SHARERS);
            barrier();
            [[unroll]] for (uint side = 0; side < 2; side++) multiply_band(turn, side);
        }
    }
    return true;
}
