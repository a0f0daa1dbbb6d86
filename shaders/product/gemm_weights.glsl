// The matrix kernels' weights, from memory to matrices. Each subgroup has DOWN matrices of rows, and STEPS steps of
// them in flight. With KNOWN_LAYOUT they never leave registers.
#include "product/slices.glsl"

const uint ROWS_AT_ONCE = SUBGROUP / SHARERS;
const uint MY_ROWS = DOWN * SIDE / ROWS_AT_ONCE;
// Octets in a row of a band. Matrix loads need padding to spread over the banks.
const uint PITCH = KNOWN_LAYOUT != 0 ? SHARERS : SHARERS + 1;

uint sharer = thread % SHARERS;
uint units = div_ceil(w.ne.x, w_UNIT);
Addr weight_rows[MY_ROWS];
float weight_factors[MY_ROWS];
w_Unit weights[STEPS][MY_ROWS];

// Past the row's end the last unit comes again, and meets zeros in the input.
void fetch_weights(uint step, uint unit) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) weights[step][r] = w_fetch(weight_rows[r], min(unit, units - 1), w.ne.x);
}

// A run of each of this thread's rows, on its way to f16.
#if FLOAT_WEIGHTS
uvec4 run_pairs[MY_ROWS][2];

void decode_run(uint step, uint unit, uint run) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Floats values = w_floats(weights[step][r], unit, run);
        [[unroll]] for (uint q = 0; q < RUN / 4; q++) {
            f16vec4 quad = f16vec4(values.quad[q] * weight_factors[r]);
            run_pairs[r][q / 2][2 * (q % 2)] = packFloat2x16(quad.xz);
            run_pairs[r][q / 2][2 * (q % 2) + 1] = packFloat2x16(quad.yw);
        }
    }
}

f16vec2 weight_pair(uint r, uint pair) { return unpackFloat2x16(run_pairs[r][pair / 4][pair % 4]); }
#else
uvec4 run_bytes[MY_ROWS];
f16vec2 run_affine[MY_ROWS];

void decode_run(uint step, uint unit, uint run) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Run decoded = w_decode(weights[step][r], WHOLE_STEPS != 0 ? unit : min(unit, units - 1), run);
        run_bytes[r] = decoded.q;
        run_affine[r] = f16vec2(decoded.scale, decoded.bias);
    }
}

// Bytes 0 and 2, or 1 and 3, of a quad. A byte plus 128 in the mantissa of 1024 is that f16 number plus 1152.
f16vec2 weight_pair(uint r, uint pair) {
    const uint BYTES = 0x00ff00ffu, MAGIC = 0x64806480u;
    precise f16vec2 whole = unpackFloat2x16(mask_and_flip(run_bytes[r][pair / 2] >> (8 * (pair % 2)), BYTES, MAGIC)) - 1152.0hf;
    return w_HAS_BIAS ? fma(whole, run_affine[r].xx, run_affine[r].yy) : whole * run_affine[r].xx;
}
#endif

#if KNOWN_LAYOUT
// Quad q of each sharer's run.
Left decoded_left(uint d, uint q) {
    return left_of(weight_pair(2 * d, 2 * q), weight_pair(2 * d, 2 * q + 1), weight_pair(2 * d + 1, 2 * q),
                   weight_pair(2 * d + 1, 2 * q + 1));
}

// The same quads of the input, from this thread's octets of two columns.
Right input_right(uvec4 first, uvec4 second, uint q) {
    return q % 2 == 0 ? right_of(uvec4(first.xy, second.xy)) : right_of(uvec4(first.zw, second.zw));
}
#else
shared uvec4 weight_bands[SUBGROUPS * DOWN * SIDE * PITCH];
uint my_band = my_subgroup * DOWN * SIDE * PITCH;

// Puts one half of the decoded runs where `staged_left` finds it.
void stage_weights(uint side) {
    subgroup_sync();
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uvec4 pairs;
        [[unroll]] for (uint i = 0; i < 4; i++) pairs[i] = packFloat2x16(weight_pair(r, 4 * side + i));
        weight_bands[my_band + (r * ROWS_AT_ONCE + lane / SHARERS) * PITCH + sharer] = pairs;
    }
    subgroup_sync();
}

Left staged_left(uint d, uint octet) {
    Left matrix;
    coopMatLoad(matrix, weight_bands, my_band + d * SIDE * PITCH + octet, PITCH, ROW_MAJOR);
    return matrix;
}
#endif
