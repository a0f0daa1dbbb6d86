// The matrix kernel's main loop where a subgroup has few registers, as on Intel. Both operands pass through shared
// memory a slice at a time, and nothing is loaded ahead: such a core holds many subgroups, which hide each other's waits.
// Intel's compiler spills if any of the rolled loops here is unrolled.

const uint COLUMNS_AT_ONCE = WORKGROUP / THREADS_PER_ROW;
const uint SUBGROUP_OCTETS = TILES_M * MMA_DIM * PITCH;

// Both K-blocks of a slice.
shared uvec4 input_slice[2 * TILE_COLUMNS * PITCH], weight_slices[SUBGROUPS * 2 * SUBGROUP_OCTETS];
shared Addr row_starts[SUBGROUPS * TILES_M * MMA_DIM];
shared float row_factors[ROW_SCALES != 0 ? SUBGROUPS * TILES_M * MMA_DIM : 1];

uint my_slice = my_subgroup * 2 * SUBGROUP_OCTETS;

// This thread's r-th row, among its subgroup's and among all.
uint own_row(uint r) { return r * ROWS_AT_ONCE + lane / THREADS_PER_ROW; }
uint tile_row(uint r) { return my_subgroup * TILES_M * MMA_DIM + own_row(r); }

void aim_at_row(uint r, Addr matrix, uint top, uint row) {
    if (row_lane == 0) row_starts[tile_row(r)] = advance(matrix, row, w.nb.y);
}

void scale_row(uint r, float factor) {
    if (ROW_SCALES != 0 && row_lane == 0) row_factors[tile_row(r)] = factor;
}

void start_weights(uint first_step) {}

void stage_input(uint slice) {
    [[unroll]] for (uint first = 0; first < TILE_COLUMNS; first += COLUMNS_AT_ONCE) {
        uint column = first + thread / THREADS_PER_ROW;
        if (column >= TILE_COLUMNS) break;
        [[unroll]] for (uint side = 0; side < 2; side++) {
            Addr k_block = advance(input_f16, 2 * slice + side, k_block_bytes);
            input_slice[(side * TILE_COLUMNS + column) * PITCH + row_lane] = load_u32x4(advance(k_block, input_place(column)));
        }
    }
}

// Each run fetches its unit again, from the cache.
void stage_weights(uint unit, uint run) {
    [[dont_unroll]] for (uint r = 0; r < ALL_ROWS; r++) {
        weight_rows[0] = row_starts[tile_row(r)];
        weight_factors[0] = ROW_SCALES != 0 ? row_factors[tile_row(r)] : 1.0;
        fetch_weights(0, unit);
        decode_run(0, unit, run);
        [[unroll]] for (uint side = 0; side < 2; side++) {
            uvec4 pairs;
            [[unroll]] for (uint i = 0; i < 4; i++) pairs[i] = weight_pair(0, 4 * side + i);
            weight_slices[my_slice + side * SUBGROUP_OCTETS + own_row(r) * PITCH + row_lane] = pairs;
        }
    }
}

void multiply_slice(uint step, uint run) {
    barrier();
    stage_input(step * w_RUNS + run);
    stage_weights(step * THREADS_PER_ROW + row_lane, run);
    barrier();
    [[dont_unroll]] for (uint nth = 0; nth < 2 * THREADS_PER_ROW; nth += MMA_DIM / 8) {
        uint side = nth / THREADS_PER_ROW, octet = nth % THREADS_PER_ROW;
        [[unroll]] for (uint d = 0; d < TILES_M; d++) {
            FragmentA rows;
            LOAD_A(rows, weight_slices, my_slice + side * SUBGROUP_OCTETS + d * MMA_DIM * PITCH + octet, PITCH, ROW_MAJOR);
            [[unroll]] for (uint a = 0; a < TILES_N; a++) {
                FragmentB columns;
                LOAD_B(columns, input_slice, (side * TILE_COLUMNS + a * MMA_DIM) * PITCH + octet, PITCH, COLUMN_MAJOR);
                sums[d][a] = multiply_add(rows, columns, sums[d][a]);
            }
        }
    }
}

bool multiply(uint first_step, uint end_step) {
    [[dont_unroll]] for (uint slice = first_step * w_RUNS; slice < end_step * w_RUNS; slice++) {
        multiply_slice(slice / w_RUNS, slice % w_RUNS);
    }
    return true;
}
