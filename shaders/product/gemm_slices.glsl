// The matrix kernel's main loop for many columns: the input passes through shared memory in batches of one or two
// slices, and one batch is multiplied while the next one's loads are in flight.

const uint COLUMNS_AT_ONCE = WORKGROUP / SHARERS;
const uint MY_COLUMNS = (TILE_COLUMNS + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;
const uint BANDS = 2 * BATCH, BATCHES = w_RUNS / BATCH;

shared uvec4 input_bands[BUFFERS * BANDS * TILE_COLUMNS * PITCH];
uint input_places[MY_COLUMNS];
Addr next_bands;
uvec4 next_input[MY_COLUMNS][BANDS];

uint band_start(uint turn, uint band, uint column) { return ((BANDS * turn + band) * TILE_COLUMNS + column) * PITCH; }

// After the last batch, that one comes again.
void fetch_input(bool has_more) {
    [[unroll]] for (uint n = 0; n < BANDS * MY_COLUMNS; n++) {
        Addr band = advance(next_bands, n % BANDS, band_bytes);
        next_input[n / BANDS][n % BANDS] = load_u32x4(advance(band, input_places[n / BANDS]));
    }
    next_bands = advance(next_bands, has_more ? BANDS : 0, band_bytes);
}

// Rows are offsets from one address: an address for each would take the registers that the widest tiles need.
Addr weight_tops[MATRICES];
uint weight_offsets[MY_ROWS];

void aim_at_row(uint r, Addr matrix, uint top, uint row) {
    weight_tops[r * ROWS_AT_ONCE / SUBGROUP_ROWS] = advance(matrix, top, w.nb.y);
    weight_offsets[r] = (row - top) * w.nb.y;
}

// As `fetch_weights`. Whole periods are skipped first, or the compiler would work out those addresses after all.
void fetch_step(uint unit) {
    unit = min(unit, units - 1);
    uint periods = unit / PERIOD_UNITS, len = w.ne.x - periods * PERIOD_UNITS * w_UNIT;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Addr top = advance(weight_tops[r * ROWS_AT_ONCE / SUBGROUP_ROWS], periods, PERIOD_BYTES);
        weights[0][r] = w_fetch(advance(top, weight_offsets[r]), unit % PERIOD_UNITS, len);
    }
}

void stage_input(uint turn) {
    uint mine = PITCH == SHARERS ? thread : thread / SHARERS * PITCH + sharer;
    [[unroll]] for (uint n = 0; n < BANDS * MY_COLUMNS; n++) {
        uint column = n / BANDS * COLUMNS_AT_ONCE + thread / SHARERS;
        if (TILE_COLUMNS % COLUMNS_AT_ONCE == 0 || column < TILE_COLUMNS) {
            input_bands[band_start(turn, n % BANDS, n / BANDS * COLUMNS_AT_ONCE) + mine] = next_input[n / BANDS][n % BANDS];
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

void start_weights(uint first_step) { fetch_step(first_step * SHARERS + sharer); }

// A compiler may start the input's loads before it has stored the last batch, and then holds both. Where registers are
// short, the barrier keeps them apart.
const bool FETCHES_LATE = TILE_COLUMNS > 4 * SIDE || w_RUNS > 2;

// The order of these steps decides whether the widest tiles spill registers: race any change.
void multiply_batch(uint step, uint batch, uint end_step) {
    uint unit = step * SHARERS + sharer, turn = (step * BATCHES + batch) % BUFFERS;
    if (BUFFERS == 1) barrier();
    stage_input(turn);
    bool has_more = step * BATCHES + batch + 2 < end_step * BATCHES;
    if (!FETCHES_LATE) fetch_input(has_more);
    decode_run(0, unit, BATCH * batch);
    barrier();
    if (FETCHES_LATE) fetch_input(has_more);
#if BATCH == 2
    multiply_band(turn, 0);
    multiply_band(turn, 1);
    decode_run(0, unit, BATCH * batch + 1);
#endif
    multiply_band(turn, BANDS - 2);
    if (batch == BATCHES - 1) fetch_step(unit + SHARERS);
    multiply_band(turn, BANDS - 1);
}

bool multiply(uint first_step, uint end_step) {
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) input_places[c] = input_place(c * COLUMNS_AT_ONCE + thread / SHARERS);
    next_bands = advance(halves, 2 * first_step * w_RUNS, band_bytes);
    fetch_input(first_step * BATCHES + 1 < end_step * BATCHES);
#define THIS_STEPS_BATCH(batch) multiply_batch(step, batch, end_step)
    [[dont_unroll]] for (uint step = first_step; step < end_step; step++) {
        SPELT_OUT(BATCHES, THIS_STEPS_BATCH)
    }
    return true;
}
