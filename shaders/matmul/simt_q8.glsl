// The tiled matmul on dot products of bytes, for an input that `matmul/quantize_q8.comp` has quantised.
//
// A slice is SLICE_RUNS runs of each row, in pieces of PIECE_RUNS runs that share their factors and so are summed as
// integers. Where a piece is two runs, a slice's units must cover one stretch of the row.

const uint SLICE_UNITS = SLICE_RUNS / w_RUNS, PIECES = SLICE_RUNS / PIECE_RUNS;
// What each thread moves for a slice.
const uint MOVED_UNITS = (ROWS * SLICE_UNITS + WORKGROUP - 1) / WORKGROUP;
const uint MOVED_PIECES = (COLUMNS * PIECES + WORKGROUP - 1) / WORKGROUP;

// The padding spreads a row's runs over the memory banks.
shared uvec4 weight_bytes[SLICE_RUNS][ROWS + 2];
shared uvec4 input_bytes[SLICE_RUNS][COLUMNS + 2];
// Scale and bias; and scale and the sum of the values.
shared vec2 weight_factors[PIECES][ROWS + 2];
shared vec2 input_factors[PIECES][COLUMNS + 2];

Addr weight_rows[MOVED_UNITS];
// Counted in runs.
uint input_starts[MOVED_PIECES];
w_Unit next_weights[MOVED_UNITS];
uvec4 next_bytes[MOVED_PIECES][PIECE_RUNS];
uvec2 next_factors[MOVED_PIECES][PIECE_RUNS];

uint moved_row(uint i) { return (i * WORKGROUP + thread) / SLICE_UNITS; }
uint moved_column(uint i) { return (i * WORKGROUP + thread) / PIECES; }

// The number of the input's row. An expert matmul may have one for all of a token's choices.
uint input_row(uint column) {
    uvec3 place = place_of(column);
    return (place.z * input_planes + min(place.y, input_planes - 1)) * dst.ne.y + place.x;
}

// The unit that this thread's piece of the input meets.
uint unit_of_piece(uint first_unit) { return first_unit + thread % PIECES * PIECE_RUNS / w_RUNS; }

void fetch(uint first_unit) {
    [[unroll]] for (uint i = 0; i < MOVED_UNITS; i++) {
        if (moved_row(i) < ROWS) {
            next_weights[i] = w_fetch(weight_rows[i], min(first_unit + thread % SLICE_UNITS, units - 1));
        }
    }
    uint first_run = PIECE_RUNS == 1 ? w_run_index(unit_of_piece(first_unit), thread % w_RUNS)
                                     : first_unit * w_RUNS + thread % PIECES * PIECE_RUNS;
    first_run = min(first_run, units * w_RUNS - PIECE_RUNS);
    [[unroll]] for (uint i = 0; i < MOVED_PIECES; i++) {
        [[unroll]] for (uint run = 0; run < PIECE_RUNS; run++) {
            next_bytes[i][run] = load_u32x4(advance(bytes, input_starts[i] + first_run + run, 16));
            next_factors[i][run] = load_u32x2(advance(factors, input_starts[i] + first_run + run, 8));
        }
    }
}

void stage(uint first_unit) {
    uint unit = first_unit + thread % SLICE_UNITS;
    [[unroll]] for (uint i = 0; i < MOVED_UNITS; i++) {
        if (moved_row(i) >= ROWS) break;
        [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
            Run decoded = w_decode(next_weights[i], min(unit, units - 1), run);
            uint slot = (PIECE_RUNS == 1 ? unit * w_RUNS + run : w_run_index(unit, run)) % SLICE_RUNS;
            weight_bytes[slot][moved_row(i)] = decoded.q;
            if (slot % PIECE_RUNS == 0) {
                weight_factors[slot / PIECE_RUNS][moved_row(i)] = vec2(decoded.scale, decoded.bias);
            }
        }
    }
    [[unroll]] for (uint i = 0; i < MOVED_PIECES; i++) {
        if (moved_column(i) >= COLUMNS) break;
        vec2 both = uintBitsToFloat(next_factors[i][0]);
        [[unroll]] for (uint run = 0; run < PIECE_RUNS; run++) {
            input_bytes[thread % PIECES * PIECE_RUNS + run][moved_column(i)] = next_bytes[i][run];
            if (run > 0) both.y += uintBitsToFloat(next_factors[i][run].y);
        }
        // Past the row's end its last values come again, and count for nothing.
        input_factors[thread % PIECES][moved_column(i)] = unit_of_piece(first_unit) < units ? both : vec2(0);
    }
}

void multiply_piece(uint piece) {
    ivec4 weights[THREAD_M][PIECE_RUNS];
    vec2 affine[THREAD_M];
    [[unroll]] for (uint r = 0; r < THREAD_M; r++) {
        affine[r] = weight_factors[piece][my_row(r)];
        [[unroll]] for (uint run = 0; run < PIECE_RUNS; run++) {
            weights[r][run] = ivec4(weight_bytes[piece * PIECE_RUNS + run][my_row(r)]);
        }
    }
    [[unroll]] for (uint c = 0; c < THREAD_N; c++) {
        // The branch also keeps a compiler from loading all columns at once, which on RDNA costs a quarter of the waves.
        if (SKIPS_COLUMNS != 0 && c * COLUMN_THREADS >= column_count) continue;
        ivec4 values[PIECE_RUNS];
        [[unroll]] for (uint run = 0; run < PIECE_RUNS; run++) {
            values[run] = ivec4(input_bytes[piece * PIECE_RUNS + run][my_column(c)]);
        }
        vec2 both = input_factors[piece][my_column(c)];
        [[unroll]] for (uint r = 0; r < THREAD_M; r++) {
            int total = 0;
            [[unroll]] for (uint quad = 0; quad < 4 * PIECE_RUNS; quad++) {
                total += dotPacked4x8EXT(weights[r][quad / 4][quad % 4], values[quad / 4][quad % 4]);
            }
            sums[c][r] = fma(affine[r].x * both.x, float(total), sums[c][r]);
            if (w_HAS_BIAS) sums[c][r] = fma(affine[r].y, both.y, sums[c][r]);
        }
    }
}

void multiply() {
    [[unroll]] for (uint i = 0; i < MOVED_UNITS; i++) weight_rows[i] = weight_row(moved_row(i) % ROWS);
    [[unroll]] for (uint i = 0; i < MOVED_PIECES; i++) input_starts[i] = input_row(moved_column(i)) * units * w_RUNS;
    fetch(0);
    for (uint first_unit = 0; first_unit < units; first_unit += SLICE_UNITS) {
        stage(first_unit);
        barrier();
        if (first_unit + SLICE_UNITS < units) fetch(first_unit + SLICE_UNITS);
        [[dont_unroll]] for (uint piece = 0; piece < PIECES; piece++) multiply_piece(piece);
        barrier();
    }
}

float column_factor(uint column) {
#if NORMALISED
    return load_f32(advance(norms, input_row(column), 4));
#else
    return 1.0;
#endif
}
