// Matmuls with many columns, without cooperative matrices.
//
// A workgroup takes ROWS rows of weights and COLUMNS columns, and passes slices of both through shared memory while
// the next are on their way. Each thread sums THREAD_M by THREAD_N results in registers. With a gate, the second half
// of the tile's rows are the gate's. With SPLIT_K, K_SPLITS workgroups share a tile, and split_k.comp adds up their
// sums.
#if INT_DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "matmul/operands.glsl"

const uint COLUMN_THREADS = WORKGROUP / ROW_THREADS;
const uint ROWS = THREAD_M * ROW_THREADS, COLUMNS = THREAD_N * COLUMN_THREADS;
const uint RESULT_ROWS = ROWS / MATRICES, RESULTS_M = THREAD_M / MATRICES;

uint units = div_ceil(w.ne.x, w_UNIT);
// The stretch of the row length that this workgroup sums.
uint start_unit = 0, end_unit = units;
Addr matrices[MATRICES];
uint first_row, first_column, column_count;
uvec2 batch;
float sums[THREAD_N][THREAD_M];

// Where in the tile this thread's results are. Four neighbouring threads make a square, so that each wide load from
// shared memory serves two of them.
uint my_row(uint i) { return i * ROW_THREADS + thread / 2 % ROW_THREADS; }
uint my_column(uint i) { return i * COLUMN_THREADS + thread / (2 * ROW_THREADS) * 2 + thread % 2; }

// Past the last row or column, that one is computed again, and not stored.
Addr weight_row(uint row) {
    Addr matrix = row < RESULT_ROWS ? matrices[0] : matrices[MATRICES - 1];
    return advance(matrix, min(first_row + row % RESULT_ROWS, w.ne.y - 1), w.nb.y);
}

// A column's indexes along dimensions 1 to 3 of the result.
uvec3 place_of(uint column) {
    uint nth = first_column + min(column, column_count - 1);
#if EXPERTS
    uint slot = listed_slot(slots, nth);
    return uvec3(0, slot % dst.ne.z, slot / dst.ne.z);
#else
    return uvec3(nth, batch);
#endif
}

// Each defines `void multiply()`, which adds to `sums`, and `float column_factor(uint column)`.
#if INT_DOT
#include "matmul/simt_q8.glsl"
#else
#include "matmul/simt_f32.glsl"
#endif

#if SPLIT_K
#include "matmul/split_k.glsl"

void store_partials(uint k_split) {
    [[unroll]] for (uint c = 0; c < THREAD_N; c++) {
        if (my_column(c) >= column_count) break;
        uint column = (batch.y * dst.ne.z + batch.x) * dst.ne.y + first_column + my_column(c);
        [[unroll]] for (uint r = 0; r < THREAD_M; r++) {
            uint row = first_row + my_row(r % RESULTS_M);
            if (row < dst.ne.x) store_f32(partial_sum(k_split, column, r / RESULTS_M, row), sums[c][r]);
        }
        if (NORM != 0 && first_row + my_row(0) == 0) {
            store_f32(partial_squares(k_split, column), column_squares(my_column(c)));
        }
    }
}
#else
void store_results() {
    [[unroll]] for (uint c = 0; c < THREAD_N; c++) {
        if (my_column(c) >= column_count) break;
        uvec3 place = place_of(my_column(c));
        float factor = column_factor(my_column(c));
        // Loads come first: each would wait for the store before it.
        Operands extras[RESULTS_M];
        [[unroll]] for (uint r = 0; r < RESULTS_M; r++) {
            uint row = first_row + my_row(r);
            if (row < dst.ne.x) extras[r] = fetch_extras(rows_of(place), row);
        }
        [[unroll]] for (uint r = 0; r < RESULTS_M; r++) {
            uint row = first_row + my_row(r);
            float up = sums[c][r] * factor, gate_sum = sums[c][THREAD_M - RESULTS_M + r] * factor;
            if (row < dst.ne.x) store(dst, uvec4(row, place), finished(up, gate_sum, extras[r]));
        }
    }
}
#endif

void main() {
    uint tile = group;
#if SPLIT_K
    uint k_split = tile % K_SPLITS;
    tile /= K_SPLITS;
    start_unit = min(k_split * split_units, units);
    end_unit = min(start_unit + split_units, units);
#endif
    // Tiles that read the same weights run together.
    uvec3 row_block = nth_row(uvec4(1, div_ceil(dst.ne.x, RESULT_ROWS), dst.ne.zw), tile / column_tiles);
    first_row = row_block.x * RESULT_ROWS;
#if EXPERTS
    uvec4 job = load_u32x4(advance(jobs, tile % column_tiles, 16));
    first_column = job.y;
    column_count = min(job.z, COLUMNS);
    if (column_count == 0) return;
    find_matrices(choose_expert(job.x), matrices);
#else
    first_column = tile % column_tiles * COLUMNS;
    column_count = min(dst.ne.y - first_column, COLUMNS);
    batch = row_block.yz;
    find_matrices(shared_plane(batch), matrices);
#endif

    w_prepare();
    [[unroll]] for (uint c = 0; c < THREAD_N; c++) {
        [[unroll]] for (uint r = 0; r < THREAD_M; r++) sums[c][r] = 0.0;
    }
    multiply();
#if SPLIT_K
    store_partials(k_split);
#else
    store_results();
#endif
}
