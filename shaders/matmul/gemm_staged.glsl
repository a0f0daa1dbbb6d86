// The matrix kernel's main loop for many columns: the input passes through shared memory in batches of one or two
// slices, and one batch is multiplied while the next one's loads are in flight.

const uint COLUMNS_AT_ONCE = WORKGROUP / THREADS_PER_ROW;
const uint MY_COLUMNS = (TILE_COLUMNS + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;
const uint K_BLOCKS = 2 * BATCH, BATCHES = w_RUNS / BATCH;

shared uvec4 input_k_blocks[BUFFERS * K_BLOCKS * TILE_COLUMNS * PITCH];
uint input_places[MY_COLUMNS];
Addr next_k_blocks;
uvec4 next_input[MY_COLUMNS][K_BLOCKS];

uint k_block_start(uint turn, uint k_block, uint column) { return ((K_BLOCKS * turn + k_block) * TILE_COLUMNS + column) * PITCH; }

// After the last batch, that one comes again.
void fetch_input(bool has_more) {
    [[unroll]] for (uint n = 0; n < K_BLOCKS * MY_COLUMNS; n++) {
        Addr k_block = advance(next_k_blocks, n % K_BLOCKS, k_block_bytes);
        next_input[n / K_BLOCKS][n % K_BLOCKS] = load_u32x4(advance(k_block, input_places[n / K_BLOCKS]));
    }
    next_k_blocks = advance(next_k_blocks, has_more ? K_BLOCKS : 0, k_block_bytes);
}

// Rows are offsets from one address: an address for each would take the registers that the widest tiles need.
Addr weight_tops[MATRICES];
uint weight_offsets[MY_ROWS];

void aim_at_row(uint r, Addr matrix, uint top, uint row) {
    weight_tops[r * ROWS_AT_ONCE / SUBGROUP_ROWS] = advance(matrix, top, w.nb.y);
    weight_offsets[r] = (row - top) * w.nb.y;
}

#define scale_row(r, factor) weight_factors[r] = factor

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
    uint mine = PITCH == THREADS_PER_ROW ? thread : thread / THREADS_PER_ROW * PITCH + row_lane;
    [[unroll]] for (uint n = 0; n < K_BLOCKS * MY_COLUMNS; n++) {
        uint column = n / K_BLOCKS * COLUMNS_AT_ONCE + thread / THREADS_PER_ROW;
        if (TILE_COLUMNS % COLUMNS_AT_ONCE == 0 || column < TILE_COLUMNS) {
            input_k_blocks[k_block_start(turn, n % K_BLOCKS, n / K_BLOCKS * COLUMNS_AT_ONCE) + mine] =
                next_input[n / K_BLOCKS][n % K_BLOCKS];
        }
    }
}

#if KNOWN_LAYOUT
void multiply_k_block(uint turn, uint k_block) {
    FragmentA fragments_a[2][TILES_M];
    [[unroll]] for (uint n = 0; n < 2 * TILES_M; n++) {
        fragments_a[n / TILES_M][n % TILES_M] = decoded_a(n % TILES_M, 2 * (k_block % 2) + n / TILES_M);
    }
    [[unroll]] for (uint a = 0; a < TILES_N; a++) {
        uint start = k_block_start(turn, k_block, a * MMA_DIM) + lane;
        uvec4 first = input_k_blocks[start], second = input_k_blocks[start + SUBGROUP];
        [[unroll]] for (uint n = 0; n < 2 * TILES_M; n++) {
            sums[n % TILES_M][a] =
                multiply_add(fragments_a[n / TILES_M][n % TILES_M], input_b(first, second, n / TILES_M), sums[n % TILES_M][a]);
        }
    }
}
#else
void multiply_k_block(uint turn, uint k_block) {
    stage_weights(k_block % 2);
    [[unroll]] for (uint octet = 0; octet < THREADS_PER_ROW; octet += MMA_DIM / 8) {
        FragmentA fragments_a[TILES_M];
        [[unroll]] for (uint d = 0; d < TILES_M; d++) fragments_a[d] = staged_a(d, octet);
        [[unroll]] for (uint a = 0; a < TILES_N; a++) {
            FragmentB b;
            LOAD_B(b, input_k_blocks, k_block_start(turn, k_block, a * MMA_DIM) + octet, PITCH, COLUMN_MAJOR);
            [[unroll]] for (uint d = 0; d < TILES_M; d++) sums[d][a] = multiply_add(fragments_a[d], b, sums[d][a]);
        }
    }
}
#endif

void start_weights(uint first_step) { fetch_step(first_step * THREADS_PER_ROW + row_lane); }

// A compiler may start the input's loads before it has stored the last batch, and then holds both. Where registers are
// short, the barrier keeps them apart.
const bool FETCHES_LATE = TILE_COLUMNS > 4 * MMA_DIM || w_RUNS > 2;
// A step of weights that need no decoding is one slice, half of which would not hide their wait.
const bool FETCHES_WEIGHTS_EARLY = READY_WEIGHTS != 0 && KNOWN_LAYOUT != 0;

// The order of these steps decides whether the widest tiles spill registers: race any change.
void multiply_batch(uint step, uint batch, uint end_step) {
    uint unit = step * THREADS_PER_ROW + row_lane, turn = (step * BATCHES + batch) % BUFFERS;
    if (BUFFERS == 1) barrier();
    stage_input(turn);
    bool has_more = step * BATCHES + batch + 2 < end_step * BATCHES;
    if (!FETCHES_LATE) fetch_input(has_more);
    decode_run(0, unit, BATCH * batch);
    if (FETCHES_WEIGHTS_EARLY) fetch_step(unit + THREADS_PER_ROW);
    barrier();
    if (FETCHES_LATE) fetch_input(has_more);
#if BATCH == 2
    multiply_k_block(turn, 0);
    multiply_k_block(turn, 1);
    decode_run(0, unit, BATCH * batch + 1);
#endif
    multiply_k_block(turn, K_BLOCKS - 2);
    if (!FETCHES_WEIGHTS_EARLY && batch == BATCHES - 1) fetch_step(unit + THREADS_PER_ROW);
    multiply_k_block(turn, K_BLOCKS - 1);
}

bool multiply(uint first_step, uint end_step) {
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) {
        input_places[c] = input_place(c * COLUMNS_AT_ONCE + thread / THREADS_PER_ROW);
    }
    next_k_blocks = advance(input_f16, 2 * first_step * w_RUNS, k_block_bytes);
    fetch_input(first_step * BATCHES + 1 < end_step * BATCHES);
#define THIS_STEPS_BATCH(batch) multiply_batch(step, batch, end_step)
#if SPLIT_K
    // No split is empty. With a way round the loop, NVIDIA's compiler spills a third of the sums.
    uint step = first_step;
    [[dont_unroll]] do {
        SPELT_OUT(BATCHES, THIS_STEPS_BATCH)
    } while (++step < end_step);
#else
    [[dont_unroll]] for (uint step = first_step; step < end_step; step++) {
        SPELT_OUT(BATCHES, THIS_STEPS_BATCH)
    }
#endif
    return true;
}
