// The tiled matmul in f32, on any device. A slice is one run; a thread keeps a row's unit until all its runs have
// passed. There are no more ROWS than threads.
//
// SPARING saves registers with the same reuse of each value: operands come in pairs rather than quads.

const uint RUN_QUADS = RUN / 4;
// Quads of the input that each thread moves for a slice.
const uint MOVED = (COLUMNS * RUN_QUADS + WORKGROUP - 1) / WORKGROUP;

#if SPARING
#define Piece vec2
#define PUT_QUAD(pieces, quad, nth, values) pieces[2 * (quad)][nth] = (values).xy, pieces[2 * (quad) + 1][nth] = (values).zw
float add_products(vec2 a, vec2 b, float sum) { return fma(a.y, b.y, fma(a.x, b.x, sum)); }
#else
#define Piece vec4
#define PUT_QUAD(pieces, quad, nth, values) pieces[quad][nth] = (values)
float add_products(vec4 a, vec4 b, float sum) { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }
#endif
const uint RUN_PIECES = RUN / Piece(0).length();

shared Piece weight_pieces[RUN_PIECES][ROWS];
// The padding spreads a column's pieces over the memory banks.
shared Piece input_pieces[RUN_PIECES][COLUMNS + 2];

Addr inputs[MOVED];
vec4 next_input[MOVED], next_scales;
float squares[MOVED];

uint moved_column(uint i) { return (i * WORKGROUP + thread) / RUN_QUADS; }

void fetch_input(uint unit, uint run) {
    // After the last unit that one comes again, unused.
    uint k = w_run_index(min(unit, units - 1), run) * RUN + 4 * (thread % RUN_QUADS);
    next_scales = norm_quad(k);
    [[unroll]] for (uint i = 0; i < MOVED; i++) next_input[i] = load_quad(x, inputs[i], k, WIDE != 0);
}

void stage(Floats weights) {
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        if (thread < ROWS) PUT_QUAD(weight_pieces, quad, thread, weights.quad[quad]);
    }
    [[unroll]] for (uint i = 0; i < MOVED; i++) {
        squares[i] += norm_part(next_input[i]);
        if (moved_column(i) < COLUMNS) PUT_QUAD(input_pieces, thread % RUN_QUADS, moved_column(i), next_input[i] * next_scales);
    }
}

void multiply_slice() {
    [[dont_unroll]] for (uint piece = 0; piece < RUN_PIECES; piece++) {
        Piece weights[THREAD_M];
        [[unroll]] for (uint r = 0; r < THREAD_M; r++) weights[r] = weight_pieces[piece][my_row(r)];
        [[unroll]] for (uint c = 0; c < THREAD_N; c++) {
            Piece values = input_pieces[piece][my_column(c)];
            [[unroll]] for (uint r = 0; r < THREAD_M; r++) sums[c][r] = add_products(weights[r], values, sums[c][r]);
        }
    }
}

void multiply() {
    [[unroll]] for (uint i = 0; i < MOVED; i++) {
        inputs[i] = row_of(x, place_of(moved_column(i)));
        squares[i] = 0.0;
    }
    // Each row that a subgroup reads costs the cache a turn, so the threads that stage none all read the first.
    Addr row = weight_row(thread < ROWS ? thread : 0);
    w_Unit bytes = w_fetch(row, min(start_unit, units - 1), w.ne.x);
    fetch_input(start_unit, 0);
    for (uint unit = start_unit; unit < end_unit; unit++) {
        [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
            stage(w_floats(bytes, unit, run));
            barrier();
            if (run + 1 == w_RUNS) bytes = w_fetch(row, min(unit + 1, units - 1), w.ne.x);
            fetch_input(unit + (run + 1) / w_RUNS, (run + 1) % w_RUNS);
            multiply_slice();
            barrier();
        }
    }
#if NORM
    [[unroll]] for (uint i = 0; i < MOVED; i++) {
        if (moved_column(i) < COLUMNS) input_pieces[thread % RUN_QUADS][moved_column(i)].x = squares[i];
    }
    barrier();
#endif
}

float column_squares(uint column) {
    float total = 0.0;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) total += input_pieces[quad][column].x;
    return total;
}

float column_factor(uint column) { return norm_factor(column_squares(column)); }
