// Matmuls with many columns, on cooperative matrices.
//
// Each subgroup owns TILES_M matrices' worth of weight rows and all TILE_COLUMNS columns, so every weight is decoded
// once. convert_f16.comp has made the input f16, in the order of slices.glsl.
#include "base/half_range.glsl"
#include "base/matrix.glsl"
#include "base/last_arrival.glsl"
#include "matmul/operands.glsl"
#include "matmul/gemm_weights.glsl"

const uint TILES_N = (TILE_COLUMNS + MMA_DIM - 1) / MMA_DIM;
// With a gate, the second half of a subgroup's weight rows are the gate's, and so of a thread's sums for a column.
// That may be half of a matrix only with KNOWN_LAYOUT or LEAN.
const uint SUBGROUP_ROWS = TILES_M * MMA_DIM / MATRICES, MY_RESULTS = TILES_M * FRAGMENT_LEN / MATRICES;
const uint TILE_ROWS = SUBGROUPS / K_SUBGROUPS * SUBGROUP_ROWS;

// The row that the n-th of a subgroup's matrix rows stands for. With KNOWN_LAYOUT a thread has every eighth, and where
// it stores STORED_ROWS results at once, those are neighbours.
uint row_in_subgroup(uint nth) { return STORED_ROWS > 1 ? nth % ROWS_AT_ONCE * STORED_ROWS + nth / ROWS_AT_ONCE : nth; }

// For each column of the tile: its row in `input_f16`, that row's scale, and where its results go.
shared uint column_numbers[TILE_COLUMNS];
shared float column_scales[TILE_COLUMNS];
shared Rows column_rows[TILE_COLUMNS];
// Kept here for `redo_rows`, so that they take no registers meanwhile.
shared Addr tile_matrices[MATRICES];

uint tile_columns;
Accumulator sums[TILES_M][TILES_N];

// This thread's sums, four at a time.
vec4 sum_quad(uint n) {
    uint d = 4 * n / FRAGMENT_LEN / TILES_N, a = 4 * n / FRAGMENT_LEN % TILES_N, i = 4 * n % FRAGMENT_LEN;
    return vec4(ELEMENT(sums[d][a], i), ELEMENT(sums[d][a], i + 1), ELEMENT(sums[d][a], i + 2), ELEMENT(sums[d][a], i + 3));
}

void add_to_quad(uint n, vec4 more) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        ELEMENT(sums[4 * n / FRAGMENT_LEN / TILES_N][4 * n / FRAGMENT_LEN % TILES_N], 4 * n % FRAGMENT_LEN + i) += more[i];
    }
}

void clear_sums() {
    [[unroll]] for (uint n = 0; n < TILES_M * TILES_N; n++) sums[n / TILES_N][n % TILES_N] = no_sums();
}

// Where half of this row lane's run of a column lies in each K-block.
uint input_place(uint column) { return 16 * (column_numbers[min(column, TILE_COLUMNS - 1)] * THREADS_PER_ROW + row_lane); }

// Each defines `aim_at_row`, which makes `row` of a matrix this thread's r-th, where `top` is the subgroup's first;
// `scale_row`, which gives it a factor; `start_weights`; and `multiply`, which is true in the subgroups that hold sums afterwards.
#if DIRECT
#include "matmul/gemm_direct.glsl"
#elif defined(LEAN)
#include "matmul/gemm_lean.glsl"
#else
#include "matmul/gemm_staged.glsl"
#endif

// What undoes the scaling of a row of f32 or bf16 weights, as convert_f16.comp leaves it.
float signed_row_scale(uint matrix, uint row, uvec2 plane) {
#if ROW_SCALES
    uint nth = ((matrix * w.ne.w + plane.y) * w.ne.z + plane.x) * w.ne.y + row;
    return load_f32(advance(row_scales, nth, 4));
#else
    return 1.0;
#endif
}

float row_scale(uint matrix, uint row, uvec2 plane) { return abs(signed_row_scale(matrix, row, plane)); }

#if ROW_SCALES
#define TRUE_SUM(sum, column_scale, row_scale) unscaled(sum, column_scale, row_scale)
#else
#define TRUE_SUM(sum, column_scale, row_scale) ((sum) * (1.0 / w_F16_SCALE) * (column_scale))
#endif

#if MAY_NOT_FIT
#include "matmul/gemm_exact.glsl"
#else
uint find_lost_rows(uint first_row, uvec2 plane) { return 0; }
void redo_rows(uint rows, uint first_row) {}
#endif

#if SPLIT_K
// Adds up the K-splits of a tile in their order. False in all but the workgroup that ends up with the total.
bool reduce_k_splits(uint tile, uint k_split) {
    const uint QUADS = TILES_M * TILES_N * FRAGMENT_LEN / 4, SPLIT_BYTES = QUADS * WORKGROUP * 16;
    Addr first = advance(advance(partials, tile * k_splits, SPLIT_BYTES), 16 * thread);
    [[unroll]] for (uint n = 0; n < QUADS; n++) {
        Partial4(advance(advance(first, k_split, SPLIT_BYTES), 16 * WORKGROUP * n)).values = sum_quad(n);
    }
    if (!arrives_last(advance(counters, tile, 4), k_splits)) return false;

    // The sum of the first two K-splits is the same in either order, so a workgroup that has one of them keeps it.
    if (k_split > 1) clear_sums();
    [[dont_unroll]] for (uint other = 0; other < k_splits; other++) {
        if (other == k_split && k_split <= 1) continue;
        [[unroll]] for (uint n = 0; n < QUADS; n++) {
            add_to_quad(n, Partial4(advance(advance(first, other, SPLIT_BYTES), 16 * WORKGROUP * n)).values);
        }
    }
    return true;
}
#endif

#ifdef LEAN
// The sums pass through the subgroup's shared memory, so that a thread can finish one at a time.
void store_tile(uint first_row, uvec2 plane, uint lost_rows) {
    const uint ROWS = TILES_M * MMA_DIM;
    [[unroll]] for (uint a = 0; a < TILES_N; a++) {
        subgroup_sync();
        [[unroll]] for (uint d = 0; d < TILES_M; d++) {
            STORE_SUMS(sums[d][a], weight_slices, my_slice + d * MMA_DIM / 4, ROWS / 4, COLUMN_MAJOR);
        }
        subgroup_sync();
        [[dont_unroll]] for (uint n = lane; n < SUBGROUP_ROWS * MMA_DIM; n += SUBGROUP) {
            uint nth = n % SUBGROUP_ROWS, row = first_row + nth, column = a * MMA_DIM + n / SUBGROUP_ROWS;
            if (row >= dst.ne.x || (lost_rows >> nth & 1) != 0 || column >= tile_columns) continue;
            float both[MATRICES];
            [[unroll]] for (uint m = 0; m < MATRICES; m++) {
                uint word = 4 * my_slice + n / SUBGROUP_ROWS * ROWS + m * SUBGROUP_ROWS + nth;
                both[m] = TRUE_SUM(uintBitsToFloat(WORD(weight_slices, word)), column_scales[column], row_scale(m, row, plane));
            }
            Rows rows = column_rows[column];
            store(dst, rows.start[0], row, finished(both[0], both[MATRICES - 1], fetch_extras(rows, row)));
        }
    }
}
#else
// A thread stores its results for a matrix of columns in this many pieces. Result i of piece n is its sum n + i * PIECES.
const uint PIECES = MY_RESULTS / STORED_ROWS;

#if STORED_ROWS == 1
#define fetch_piece(rows, row, extras) extras[0] = fetch_extras(rows, row)
#define store_piece(place, values) store_as(dst.type, place, values.x)
#else
// The result and the operands are aligned rows of f32.
vec4 load_piece(Addr p) { return STORED_ROWS == 4 ? load_f32x4(p) : uintBitsToFloat(load_u32x2(p)).xyxy; }

void store_piece(Addr p, vec4 values) {
    if (STORED_ROWS == 4) store_f32x4(p, values);
    else store_u32x2(p, floatBitsToUint(values.xy));
}

void fetch_piece(Rows rows, uint row, out Operands extras[STORED_ROWS]) {
    mat2x4 pieces = mat2x4(0);
    [[unroll]] for (uint n = 0; n < EPILOGUE_OPERANDS; n++) pieces[n] = load_piece(advance(rows.start[1 + n], 4 * row));
    [[unroll]] for (uint i = 0; i < STORED_ROWS; i++) extras[i] = with_biases(Operands(pieces[0][i], pieces[1][i], 0, 0), row + i);
}
#endif

float true_sum(uint n, uint a, uint column, float undone) {
    return TRUE_SUM(ELEMENT(sums[n / FRAGMENT_LEN][a], n % FRAGMENT_LEN), column_scales[column], undone);
}

void store_tile(uint first_row, uvec2 plane, uint lost_rows) {
    // For each piece: its first row, its column, and the number of columns, or zero if it is not to be stored.
    uint rows[PIECES], columns[PIECES], ends[PIECES];
    [[unroll]] for (uint n = 0; n < PIECES; n++) {
        uvec2 at = fragment_at(n % FRAGMENT_LEN);
        at.x = row_in_subgroup(at.x + n / FRAGMENT_LEN * MMA_DIM);
        rows[n] = min(first_row + at.x, dst.ne.x - STORED_ROWS);
        // A tile may be half of a matrix.
        columns[n] = at.y % TILE_COLUMNS;
        ends[n] = first_row + at.x == rows[n] && (lost_rows >> at.x & 1) == 0 && at.y < TILE_COLUMNS ? tile_columns : 0;
    }
    // For each result: the scales of its row and the gate's.
    vec2 undone[MY_RESULTS];
    [[unroll]] for (uint n = 0; n < MY_RESULTS; n++) {
        uint row = rows[n % PIECES] + n / PIECES;
        undone[n] = vec2(row_scale(0, row, plane), row_scale(MATRICES - 1, row, plane));
    }
    [[unroll]] for (uint a = 0; a < TILES_N; a++) {
        // All of a batch's loads come before its stores, which might alias them.
        Operands extras[PIECES][STORED_ROWS];
        [[unroll]] for (uint n = 0; n < PIECES; n++) fetch_piece(column_rows[columns[n] + a * MMA_DIM], rows[n], extras[n]);
        [[unroll]] for (uint n = 0; n < PIECES; n++) {
            uint column = columns[n] + a * MMA_DIM;
            vec4 values = vec4(0);
            [[unroll]] for (uint i = 0; i < STORED_ROWS; i++) {
                uint nth = n + i * PIECES, gate_nth = nth + (MATRICES - 1) * MY_RESULTS;
                float up = true_sum(nth, a, column, undone[nth].x), gate_sum = true_sum(gate_nth, a, column, undone[nth].y);
                values[i] = finished(up, gate_sum, extras[n][i]);
            }
            Addr place = advance(column_rows[column].start[0], rows[n], dst.nb.x);
            // A branch here would make each result wait for the one before.
            store_piece(column < ends[n] ? place : discarded, values);
        }
    }
}
#endif

void main() {
    // Tiles that would leave cores idle at the end are split along the row length.
    uint tile = group, first_step = 0, end_step = div_ceil(units, THREADS_PER_ROW);
#if SPLIT_K
    uint split_tile = group - whole_tiles, k_split = divmod(split_tile, k_splits);
    if (group >= whole_tiles) {
        tile = whole_tiles + split_tile;
        first_step = k_split * split_steps;
        end_step = min(first_step + split_steps, end_step);
    }
#endif
    uint rest = tile;
    uint row_tiles = div_ceil(dst.ne.x, TILE_ROWS);
#if EXPERTS
    // An expert, and a stretch of the slots that group_tokens.comp lists for it.
    uint row_tile = divmod(rest, row_tiles);
    uvec4 job = load_u32x4(advance(jobs, rest, 16));
    tile_columns = min(job.z, TILE_COLUMNS);
    if (tile_columns == 0) return;
    uvec2 plane = choose_expert(job.x);
#else
    // Columns count through all the batches that share a matrix. Neighbouring workgroups share weights, in the cache.
    uvec2 repeats = divide(dst.ne.zw, w.ne.zw);
    uvec4 plane_shape = uvec4(1, dst.ne.y, repeats);
    uint columns = dst.ne.y * repeats.x * repeats.y, column_tiles = div_ceil(columns, TILE_COLUMNS);
    uint first_column = divmod(rest, column_tiles) * TILE_COLUMNS;
    uvec3 where = nth_row(uvec4(1, row_tiles, w.ne.zw), rest);
    uint row_tile = where.x;
    uvec2 plane = where.yz;
    tile_columns = min(columns - first_column, TILE_COLUMNS);
#endif

    uint first_row = row_tile * TILE_ROWS + my_subgroup / K_SUBGROUPS * SUBGROUP_ROWS;
    Addr matrices[MATRICES];
    find_matrices(plane, matrices);
    if (MAY_NOT_FIT != 0 && thread == 0) tile_matrices = matrices;
    // Rows and columns past the end repeat the last one, and are not stored.
    [[unroll]] for (uint r = 0; r < ALL_ROWS; r++) {
        uint matrix = r * ROWS_AT_ONCE / SUBGROUP_ROWS;
        uint row = min(first_row + row_in_subgroup(r * ROWS_AT_ONCE % SUBGROUP_ROWS + lane / THREADS_PER_ROW), dst.ne.x - 1);
        aim_at_row(r, matrices[matrix], min(first_row, dst.ne.x - 1), row);
        scale_row(r, 1.0 / row_scale(matrix, row, plane));
    }

    [[unroll]] for (uint first = 0; first < TILE_COLUMNS; first += WORKGROUP) {
        uint c = first + thread;
        if (c >= TILE_COLUMNS) break;
#if EXPERTS
        uint slot = listed_slot(slots, job.y + min(c, tile_columns - 1));
        uint choice = divmod(slot, dst.ne.z);
        uvec3 at = uvec3(0, choice, slot);
#else
        uvec3 at = nth_row(plane_shape, first_column + min(c, tile_columns - 1));
        at.yz += plane * repeats;
#endif
        uint nth = (at.z * input_planes + min(at.y, input_planes - 1)) * dst.ne.y + at.x;
        column_numbers[c] = nth;
        column_scales[c] = load_f32(advance(scales, nth, 4));
        column_rows[c] = rows_of(at);
    }
    start_weights(first_step);
    w_prepare();
    barrier();

    clear_sums();
    if (!multiply(first_step, end_step)) return;
#if SPLIT_K
    if (group >= whole_tiles && !reduce_k_splits(split_tile, k_split)) return;
#endif
    learn_layout();
    uint lost_rows = find_lost_rows(first_row, plane);
    store_tile(first_row, plane, lost_rows);
    redo_rows(lost_rows, first_row);
}
