// The mat-vec's input as signed bytes in shared memory, with a scale for each run.
#include "matmul/staged_input.glsl"

// By run within the unit first, so that neighbouring threads read neighbouring banks.
shared uvec4 input_bytes[COLUMNS][w_RUNS][MAX_UNITS];
// A run's scale, and the sum of its values as quantised.
shared vec2 input_factors[COLUMNS][w_RUNS][MAX_UNITS];

void stage(uint column, uvec2 at, Fetched found) {
    // Adding ROUNDER leaves the nearest integer in the low bits.
    const float SMALLEST = 1e-35, BYTE_MAX = 127.0, ROUNDER = 12582912.0;
    vec4 amaxes = vec4(0), own_squares = vec4(0);
    Floats values;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        own_squares += found.raw.quad[quad] * (NORM != 0 ? 1.0 / RUN : 1.0) * found.raw.quad[quad];
        values.quad[quad] = found.raw.quad[quad] * found.scales.quad[quad];
        amaxes = max(amaxes, abs(values.quad[quad]));
    }
    float amax = max(max(max(amaxes.x, amaxes.y), max(amaxes.z, amaxes.w)), SMALLEST);
    uvec4 bytes;
    int total = 0;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        uvec4 whole = floatBitsToUint(fma(values.quad[quad], vec4(BYTE_MAX / amax), vec4(ROUNDER)));
        bytes[quad] = bitfieldInsert(bitfieldInsert(whole.x, whole.y, 8, 8), bitfieldInsert(whole.z, whole.w, 8, 8), 16, 16);
        total += dotPacked4x8EXT(int(bytes[quad]), 0x01010101);
    }
    // As `norm_part`, with the division left until the loads are long over.
    float sum = own_squares.x + own_squares.y + own_squares.z + own_squares.w;
    squares[column] += sum * (RUN * inverse_len);
    input_bytes[column][at.y][at.x] = bytes;
    // A maximum loses a NaN, and a sum does not.
    input_factors[column][at.y][at.x] = vec2(1, total) * (isnan(sum) ? NAN : amax * (1.0 / BYTE_MAX));
}

void accumulate(uint i, uint unit) {
    [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
        Run decoded[MATRICES];
        [[unroll]] for (uint m = 0; m < MATRICES; m++) decoded[m] = w_decode(weights[m][i], unit, run);
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            ivec4 bytes = ivec4(input_bytes[c][run][my_choice * units + unit]);
            vec2 factors = input_factors[c][run][my_choice * units + unit];
            [[unroll]] for (uint m = 0; m < MATRICES; m++) {
                int total = 0;
                [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
                    total += dotPacked4x8EXT(int(decoded[m].q[quad]), bytes[quad]);
                }
                sums[m][c] = fma(decoded[m].scale * factors.x, float(total), sums[m][c]);
                if (w_HAS_BIAS) sums[m][c] = fma(decoded[m].bias, factors.y, sums[m][c]);
            }
        }
    }
}
