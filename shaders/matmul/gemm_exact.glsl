// Finds the rows of a subgroup whose weights did not fit in f16, and does them again. See matmul/exact.glsl.
#include "base/shuffle_reduce.glsl"
#include "matmul/exact.glsl"

#if TILES_M * MMA_DIM > 32
#error A word has no bit for each of a subgroup's rows
#endif

vec4 exact_input(uint column, uint unit, uint run, uint quad) {
    Addr k_block = advance(input_f16, 2 * (unit / THREADS_PER_ROW * w_RUNS + run) + quad / 2, k_block_bytes);
    uvec2 pairs = load_u32x2(advance(k_block, 16 * (column_numbers[column] * THREADS_PER_ROW + unit % THREADS_PER_ROW) +
                                                  8 * (quad % 2)));
    return in_order(vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y))) * column_scales[column];
}

// Whether the row of element i of the d-th matrices is lost, as far as this thread can tell.
bool is_lost(uint d, uint i, uint first_row, uvec2 plane) {
#if ROW_SCALES
    // Scaling loses under 2^-10 of each term. Beside a sum of this size, that is no more than rounding.
    const float FAINT = 256.0;
    uint nth = fragment_at(i).x + d * MMA_DIM, row = min(first_row + row_in_subgroup(nth % SUBGROUP_ROWS), dst.ne.x - 1);
    if (signed_row_scale(nth / SUBGROUP_ROWS, row, plane) > 0.0) return false;
    float least = FAINT;
    [[unroll]] for (uint a = 0; a < TILES_N; a++) least = min(least, abs(ELEMENT(sums[d][a], i)));
    return least < FAINT;
#else
    // The input is finite, and such a weight spoils every column.
    return !is_finite(ELEMENT(sums[d][0], i));
#endif
}

// A bit for each row. Rows that are stored at once are lost together.
uint find_lost_rows(uint first_row, uvec2 plane) {
    uint rows = 0;
    [[unroll]] for (uint n = 0; n < TILES_M * FRAGMENT_LEN; n++) {
        uint row = row_in_subgroup((fragment_at(n % FRAGMENT_LEN).x + n / FRAGMENT_LEN * MMA_DIM) % SUBGROUP_ROWS);
        if (is_lost(n / FRAGMENT_LEN, n % FRAGMENT_LEN, first_row, plane)) {
            rows |= (1u << STORED_ROWS) - 1 << row / STORED_ROWS * STORED_ROWS;
        }
    }
    return subgroupAny(rows != 0) ? subgroup_or(rows) : 0;
}

void redo_rows(uint rows, uint first_row) {
    [[dont_unroll]] for (; rows != 0; rows &= rows - 1) {
        uint row = first_row + findLSB(rows);
        [[dont_unroll]] for (uint column = lane; column < tile_columns && row < dst.ne.x; column += SUBGROUP) {
            // The matmul, and the gate's.
            vec2 both = vec2(0);
            [[dont_unroll]] for (uint m = 0; m < MATRICES; m++) {
                both.y = exact_sum(advance(tile_matrices[m], row, w.nb.y), column, 0, units);
                if (m == 0) both.x = both.y;
            }
            store(dst, column_rows[column].start[0], row, finished(both.x, both.y, fetch_extras(column_rows[column], row)));
        }
    }
}
