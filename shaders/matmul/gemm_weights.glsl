// The matrix kernels' weights, from memory to matrices. Each subgroup has TILES_M matrices of rows, and STEPS steps of
// them in flight. With KNOWN_LAYOUT they never leave registers.
#include "matmul/slices.glsl"

const uint ROWS_AT_ONCE = SUBGROUP / THREADS_PER_ROW;
// A thread's rows, and how many of those it holds at a time.
const uint ALL_ROWS = TILES_M * MMA_DIM / ROWS_AT_ONCE;
#ifdef LEAN
const uint MY_ROWS = 1;
#else
const uint MY_ROWS = ALL_ROWS;
#endif
// Octets in a row of a K-block. Matrix loads need padding to spread over the banks.
const uint PITCH = KNOWN_LAYOUT != 0 ? THREADS_PER_ROW : THREADS_PER_ROW + 1;

uint row_lane = thread % THREADS_PER_ROW;
uint units = div_ceil(w.ne.x, w_UNIT);
Addr weight_rows[MY_ROWS];
float weight_factors[MY_ROWS];
w_Unit weights[STEPS][MY_ROWS];

// Past the row's end the last unit comes again, and meets zeros in the input.
void fetch_weights(uint step, uint unit) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        weights[step][r] = w_fetch(weight_rows[r], min(unit, units - 1), w.ne.x);
    }
}

// A run of each of this thread's rows, on its way to f16.
#if FLOAT_WEIGHTS
uvec4 run_pairs[MY_ROWS][2];
// Where the next weights are fetched while these are in use, NVIDIA's compiler must copy them once and for all. Left
// to itself it copies them twice, and may wait for the next ones to do so.
#if defined(DIRECT) && !DIRECT && KNOWN_LAYOUT
#define COPIED hidden_zero
#else
#define COPIED 0
#endif

void decode_run(uint step, uint unit, uint run) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
#if READY_WEIGHTS
        [[unroll]] for (uint i = 0; i < 2; i++) run_pairs[r][i] = words(weights[step][r].piece[i]) ^ COPIED;
#else
        Floats values = w_floats(weights[step][r], unit, run);
        [[unroll]] for (uint q = 0; q < RUN / 4; q++) {
            f16vec4 quad = f16vec4(values.quad[q] * weight_factors[r]);
            run_pairs[r][q / 2][2 * (q % 2)] = packFloat2x16(quad.xy);
            run_pairs[r][q / 2][2 * (q % 2) + 1] = packFloat2x16(quad.zw);
        }
#endif
    }
}

uint weight_pair(uint r, uint pair) { return run_pairs[r][pair / 4][pair % 4]; }
#else
uvec4 run_bytes[MY_ROWS];
f16vec2 run_affine[MY_ROWS];
bool run_is_high;

// A scale that is subnormal even in f32, as that of a block of zeros, counts as zero.
bool underflows(float scale) {
    const float F32_SMALLEST_NORMAL = 1.17549435e-38, F16_SMALLEST = 1.0 / 16777216.0;
    return scale < F16_SMALLEST && scale >= F32_SMALLEST_NORMAL * w_F16_SCALE;
}

void decode_run(uint step, uint unit, uint run) {
    run_is_high = run >= w_RUNS / 2;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Run decoded = w_raw(weights[step][r], WHOLE_STEPS != 0 ? unit : min(unit, units - 1), run);
        run_bytes[r] = decoded.q;
        vec2 affine = vec2(decoded.scale, decoded.bias) * w_F16_SCALE;
        // An overflow shows in the sums by itself. Only a bare exponent can underflow.
        if (w.type == TYPE_MXFP4 && underflows(affine.x)) affine.x = NAN;
        run_affine[r] = f16vec2(affine);
    }
}

// The integers in the low bytes of both halves of a word. Put where they count ones in the mantissa of an f16 power of
// two, they add themselves to it. A signed byte is raised by 128 on the way.
f16vec2 integer_pair(uint word) {
    const uint F16_64 = 0x5400, F16_1024 = 0x6400, F16_1152 = 0x6480, BOTH = 0x00010001;
    uint keep = !w_HAS_NIBBLES ? 0xff : run_is_high ? 0xf0 : 0x0f;
    uint base = !w_HAS_NIBBLES ? F16_1152 : run_is_high ? F16_64 : F16_1024;
    precise f16vec2 whole = unpackFloat2x16(mask_and_flip(word, keep * BOTH, base * BOTH)) - unpackFloat2x16(base * BOTH);
    return whole;
}

// Elements 0 and 2, or 1 and 3, of a quad.
uint weight_pair(uint r, uint pair) {
    f16vec2 whole = integer_pair(run_bytes[r][pair / 2] >> (8 * (pair % 2)));
    return packFloat2x16(w_HAS_BIAS ? fma(whole, run_affine[r].xx, run_affine[r].yy) : whole * run_affine[r].xx);
}
#endif

#if KNOWN_LAYOUT
// Quad q of each row lane's run.
FragmentA decoded_a(uint d, uint q) {
    return fragment_a(uvec4(weight_pair(2 * d, 2 * q), weight_pair(2 * d, 2 * q + 1), weight_pair(2 * d + 1, 2 * q),
                            weight_pair(2 * d + 1, 2 * q + 1)));
}

// The same quads of the input, from this thread's octets of two columns.
FragmentB input_b(uvec4 first, uvec4 second, uint q) {
    return q % 2 == 0 ? fragment_b(uvec4(first.xy, second.xy)) : fragment_b(uvec4(first.zw, second.zw));
}
#elif !defined(LEAN)
shared uvec4 weight_k_blocks[SUBGROUPS * TILES_M * MMA_DIM * PITCH];
uint my_k_block = my_subgroup * TILES_M * MMA_DIM * PITCH;

// Puts one half of the decoded runs where `staged_a` finds it.
void stage_weights(uint side) {
    subgroup_sync();
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uvec4 pairs;
        [[unroll]] for (uint i = 0; i < 4; i++) pairs[i] = weight_pair(r, 4 * side + i);
        weight_k_blocks[my_k_block + (r * ROWS_AT_ONCE + lane / THREADS_PER_ROW) * PITCH + row_lane] = pairs;
    }
    subgroup_sync();
}

FragmentA staged_a(uint d, uint octet) {
    FragmentA matrix;
    LOAD_A(matrix, weight_k_blocks, my_k_block + d * MMA_DIM * PITCH + octet, PITCH, ROW_MAJOR);
    return matrix;
}
#endif
