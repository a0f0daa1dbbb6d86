// The mat-vec's input as signed bytes in shared memory, with a scale for each run. CAPACITY is a multiple of 256
// that the row length does not pass. With BLEND the inputs of all choices make one row.

// The spare units keep the runs of one unit, which neighbouring threads write, in different banks.
const uint MAX_UNITS = CAPACITY / w_UNIT + 8 / w_RUNS;
const uint RUN_QUADS = RUN / 4;
// The first QUANTISERS threads take one run of one column in each pass.
const uint PASSES = (CAPACITY / RUN + QUANTISERS - 1) / QUANTISERS * COLUMNS;
const uint SUBGROUPS = WORKGROUP / SUBGROUP;

// By run within the unit first, so that neighbouring threads read neighbouring banks.
shared uvec4 input_bytes[COLUMNS][w_RUNS][MAX_UNITS];
// A run's scale, and the sum of its values as quantised.
shared vec2 input_factors[COLUMNS][w_RUNS][MAX_UNITS];
shared float subgroup_squares[COLUMNS][SUBGROUPS];

struct Fetched {
    Floats raw, scales;
};

// The unit, and the run in it.
uvec2 my_run(uint pass) {
    uint nth = pass / COLUMNS * QUANTISERS + thread;
    return uvec2(nth / w_RUNS, nth % w_RUNS);
}

Fetched fetch_input(uint pass) {
    uvec2 at = my_run(pass);
    uint first = at.x < CHOICES * units ? w_run_index(at.x, at.y) * RUN : 0;
    Fetched found;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        found.raw.quad[quad] = load_quad(x, inputs[pass % COLUMNS], first + 4 * quad, WIDE != 0);
        found.scales.quad[quad] = norm_quad(first + 4 * quad);
    }
    return found;
}

void quantise(uint column, uvec2 at, Fetched found) {
    // Adding ROUNDER leaves the nearest integer in the low bits.
    const float SMALLEST = 1e-35, BYTE_MAX = 127.0, ROUNDER = 12582912.0;
    vec4 peaks = vec4(0), own_squares = vec4(0);
    Floats values;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        own_squares += found.raw.quad[quad] * found.raw.quad[quad];
        values.quad[quad] = found.raw.quad[quad] * found.scales.quad[quad];
        peaks = max(peaks, abs(values.quad[quad]));
    }
    float peak = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), SMALLEST);
    uvec4 bytes;
    int total = 0;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        uvec4 whole = floatBitsToUint(fma(values.quad[quad], vec4(BYTE_MAX / peak), vec4(ROUNDER)));
        bytes[quad] = bitfieldInsert(bitfieldInsert(whole.x, whole.y, 8, 8), bitfieldInsert(whole.z, whole.w, 8, 8), 16, 16);
        total += dotPacked4x8EXT(int(bytes[quad]), 0x01010101);
    }
    float sum = own_squares.x + own_squares.y + own_squares.z + own_squares.w;
    squares[column] += sum;
    input_bytes[column][at.y][at.x] = bytes;
    // A maximum loses a NaN, and a sum does not.
    input_factors[column][at.y][at.x] = vec2(1, total) * (isnan(sum) ? NAN : peak * (1.0 / BYTE_MAX));
}

void start_input() {
    // Passes whose loads are in flight together.
    const uint BATCH = NORM != 0 || PASSES == 1 ? 1 : 2;
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) squares[c] = 0.0;
    [[unroll]] for (uint first = 0; first < PASSES; first += BATCH) {
        // No `continue`, and constant bounds: otherwise `found` is kept in memory.
        if (thread < QUANTISERS && my_run(first).x < CHOICES * units) {
            Fetched found[BATCH];
            [[unroll]] for (uint i = 0; i < BATCH; i++) found[i] = fetch_input(min(first + i, PASSES - 1));
            [[unroll]] for (uint i = 0; i < BATCH; i++) {
                uint pass = first + i;
                if (pass < PASSES && my_run(pass).x < CHOICES * units) quantise(pass % COLUMNS, my_run(pass), found[i]);
            }
        }
    }
#if NORM
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        float part = subgroupAdd(squares[c]);
        if (gl_SubgroupInvocationID == 0) subgroup_squares[c][thread / SUBGROUP] = part;
    }
#endif
}

void finish_input() {
    barrier();
#if NORM
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        float part = 0.0;
        for (uint i = gl_SubgroupInvocationID; i < SUBGROUPS; i += SUBGROUP) part += subgroup_squares[c][i];
        squares[c] = subgroupAdd(part);
    }
#endif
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
