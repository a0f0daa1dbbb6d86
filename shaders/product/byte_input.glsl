// The mat-vec's input as signed bytes in shared memory, with a scale for each run. CAPACITY is a multiple of 256
// that the row length does not pass.

const uint MAX_UNITS = CAPACITY / w_UNIT;
const uint RUN_QUADS = RUN / 4;
const uint PASSES = (CAPACITY / 4 + WORKGROUP - 1) / WORKGROUP;
// Loads of the input that go out before the first weights. Loads return in order, so later ones wait behind those.
const uint EARLY_PASSES = min(PASSES, max(1u, 4u / COLUMNS / (1 + NORM)));
const uint SUBGROUPS = WORKGROUP / SUBGROUP;

// By run within the unit first, so that neighbouring threads read neighbouring banks.
shared uvec4 input_bytes[COLUMNS][w_RUNS][MAX_UNITS];
// A run's scale, and the sum of its values as quantised.
shared vec2 input_factors[COLUMNS][w_RUNS][MAX_UNITS];
shared float subgroup_squares[COLUMNS][SUBGROUPS];

vec4 early_input[EARLY_PASSES][COLUMNS];
vec4 early_scales[EARLY_PASSES];

// The unit and the run in it that this thread holds a quad of.
uvec2 my_run(uint pass) {
    uint nth = (pass * WORKGROUP + thread) / RUN_QUADS;
    return uvec2(nth / w_RUNS, nth % w_RUNS);
}

uint my_element(uint pass) {
    uvec2 at = my_run(pass);
    return at.x < units ? w_run_index(at.x, at.y) * RUN + 4 * (thread % RUN_QUADS) : x.ne.x;
}

void start_input() {
    [[unroll]] for (uint pass = 0; pass < EARLY_PASSES; pass++) {
        uint k = my_element(pass);
        early_scales[pass] = norm_quad(k);
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) early_input[pass][c] = load_quad(x, inputs[c], k, WIDE != 0);
    }
}

// Four neighbouring threads hold a run.
void quantise(uint column, uvec2 at, vec4 quad) {
    const float SMALLEST = 1e-37, BYTE_MAX = 127.0;
    uint bits = peak_bits(quad);
    bits = max(bits, subgroupShuffleXor(bits, 1));
    float peak = uintBitsToFloat(max(bits, subgroupShuffleXor(bits, 2)));
    uint bytes = packSnorm4x8(quad * (peak > SMALLEST ? 1.0 / peak : 0.0));
    int total = dotPacked4x8EXT(int(bytes), 0x01010101);
    total += subgroupShuffleXor(total, 1);
    total += subgroupShuffleXor(total, 2);
    if (at.x < units) {
        input_bytes[column][at.y][at.x][thread % RUN_QUADS] = bytes;
        if (thread % RUN_QUADS == 0) input_factors[column][at.y][at.x] = vec2(1, total) * (peak * (1.0 / BYTE_MAX));
    }
}

void finish_input() {
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) squares[c] = 0.0;
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        bool early = pass < EARLY_PASSES;
        uint k = my_element(pass), slot = min(pass, EARLY_PASSES - 1);
        vec4 scales = early ? early_scales[slot] : norm_quad(k);
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            vec4 raw = early ? early_input[slot][c] : load_quad(x, inputs[c], k, WIDE != 0);
            squares[c] += dot(raw, raw);
            quantise(c, my_run(pass), raw * scales);
        }
    }
#if NORM
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        float part = subgroupAdd(squares[c]);
        if (gl_SubgroupInvocationID == 0) subgroup_squares[c][thread / SUBGROUP] = part;
    }
#endif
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
            ivec4 bytes = ivec4(input_bytes[c][run][unit]);
            vec2 factors = input_factors[c][run][unit];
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
