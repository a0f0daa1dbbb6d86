// The mat-vec's input as floats. With STAGED it waits in shared memory: otherwise every row loads it again, and the
// norm's weights too, which is four times the bytes of a row of f16.
#ifdef PROLOGUE_LENGTH
void start_input() {}
void finish_input() {}

vec4 input_quad(uint column, uint unit, uint run, uint quad) { return prepared[quad][w_run_index(unit, run)]; }
#elif STAGED
#include "matmul/staged_input.glsl"

// By place within the unit first, so that neighbouring threads use neighbouring banks.
shared vec4 input_quads[COLUMNS][w_RUNS][RUN_QUADS][MAX_UNITS];

void stage(uint column, uvec2 at, Fetched found) {
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        squares[column] += norm_part(found.raw.quad[quad]);
        input_quads[column][at.y][quad][at.x] = found.raw.quad[quad] * found.scales.quad[quad];
    }
}

vec4 input_quad(uint column, uint unit, uint run, uint quad) { return input_quads[column][run][quad][unit]; }
#else
void start_input() {}
void finish_input() {}

vec4 input_quad(uint column, uint unit, uint run, uint quad) {
    uint k = w_run_index(unit, run) * RUN + 4 * quad;
    vec4 scales = norm_quad(k), raw = load_quad(x, inputs[column], k, WIDE != 0);
    if (NORM != 0) squares[column] += norm_part(raw);
    return raw * scales;
}
#endif

void accumulate(uint i, uint unit) {
    [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
        Floats values[MATRICES];
        [[unroll]] for (uint m = 0; m < MATRICES; m++) values[m] = w_floats(weights[m][i], unit, run);
        [[unroll]] for (uint quad = 0; quad < RUN / 4; quad++) {
            [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
                vec4 scaled = input_quad(c, unit, run, quad);
                [[unroll]] for (uint m = 0; m < MATRICES; m++) sums[m][c] += dot(values[m].quad[quad], scaled);
            }
        }
    }
}
