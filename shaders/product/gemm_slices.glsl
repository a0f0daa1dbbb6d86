// The matrix kernel's main loop for many columns: the input passes through shared memory in batches of one or two
// slices, and one batch is multiplied while the next one's loads are in flight.

const uint COLUMNS_AT_ONCE = WORKGROUP / SHARERS;
const uint MY_COLUMNS = (TILE_COLUMNS + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;
const uint BANDS = 2 * BATCH, BATCHES = w_RUNS / BATCH;

shared uvec4 input_bands[BUFFERS * BANDS * TILE_COLUMNS * PITCH];
uint input_places[MY_COLUMNS];
uvec4 next_input[MY_COLUMNS][BANDS];

uint band_start(uint turn, uint band, uint column) { return ((BANDS * turn + band) * TILE_COLUMNS + column) * PITCH; }

void fetch_input(uint slice) {
    [[unroll]] for (uint n = 0; n < BANDS * MY_COLUMNS; n++) {
        next_input[n / BANDS][n % BANDS] = fetch_octet(input_places[n / BANDS], slice, n % BANDS);
    }
}

void stage_input(uint turn) {
    [[unroll]] for (uint n = 0; n < BANDS * MY_COLUMNS; n++) {
        uint column = n / BANDS * COLUMNS_AT_ONCE + thread / SHARERS;
        if (TILE_COLUMNS % COLUMNS_AT_ONCE == 0 || column < TILE_COLUMNS) {
            input_bands[band_start(turn, n % BANDS, column) + sharer] = next_input[n / BANDS][n % BANDS];
        }
    }
}

#if KNOWN_LAYOUT
void multiply_band(uint turn, uint band) {
    Left lefts[2][DOWN];
    [[unroll]] for (uint n = 0; n < 2 * DOWN; n++) lefts[n / DOWN][n % DOWN] = decoded_left(n % DOWN, 2 * (band % 2) + n / DOWN);
    [[unroll]] for (uint a = 0; a < ACROSS; a++) {
        uint start = band_start(turn, band, a * SIDE) + lane;
        uvec4 first = input_bands[start], second = input_bands[start + SUBGROUP];
        [[unroll]] for (uint n = 0; n < 2 * DOWN; n++) {
            sums[n % DOWN][a] = coopMatMulAdd(lefts[n / DOWN][n % DOWN], input_right(first, second, n / DOWN), sums[n % DOWN][a]);
        }
    }
}
#else
void multiply_band(uint turn, uint band) {
    stage_weights(band % 2);
    [[unroll]] for (uint octet = 0; octet < SHARERS; octet += SIDE / 8) {
        Left lefts[DOWN];
        [[unroll]] for (uint d = 0; d < DOWN; d++) lefts[d] = staged_left(d, octet);
        [[unroll]] for (uint a = 0; a < ACROSS; a++) {
            Right right;
            coopMatLoad(right, input_bands, band_start(turn, band, a * SIDE) + octet, PITCH, COLUMN_MAJOR);
            [[unroll]] for (uint d = 0; d < DOWN; d++) sums[d][a] = coopMatMulAdd(lefts[d], right, sums[d][a]);
        }
    }
}
#endif

void start_weights(uint first_step) { fetch_weights(0, first_step * SHARERS + sharer); }

// The widest tiles do best with the next weights' loads before the barrier, the others with them a band later.
#define FETCHES_EARLY (BATCH == 1 && TILE_COLUMNS > 4 * SIDE)

// Keep those loads in this function's own text: with them in a helper, NVIDIA's compiler spills up to 140 registers.
bool multiply(uint first_step, uint end_step) {
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) input_places[c] = input_place(c * COLUMNS_AT_ONCE + thread / SHARERS);
    fetch_input(first_step * w_RUNS);
    [[dont_unroll]] for (uint step = first_step; step < end_step; step++) {
        uint unit = step * SHARERS + sharer;
        [[unroll]] for (uint batch = 0; batch < BATCHES; batch++) {
            uint turn = (step * BATCHES + batch) % BUFFERS;
            if (BUFFERS == 1) barrier();
            stage_input(turn);
            fetch_input(BATCH * min(step * BATCHES + batch + 1, end_step * BATCHES - 1));
            decode_run(0, unit, BATCH * batch);
#if FETCHES_EARLY
            if (batch == BATCHES - 1) fetch_weights(0, unit + SHARERS);
#endif
            barrier();
#if BATCH == 2
            [[unroll]] for (uint band = 0; band < 2; band++) multiply_band(turn, band);
            decode_run(0, unit, BATCH * batch + 1);
#endif
            multiply_band(turn, BANDS - 2);
#if !FETCHES_EARLY
            if (batch == BATCHES - 1) fetch_weights(0, unit + SHARERS);
#endif
            multiply_band(turn, BANDS - 1);
        }
    }
    return true;
}
