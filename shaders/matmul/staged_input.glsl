// Brings the mat-vec's input into shared memory, in the form that `stage` gives it. CAPACITY is a multiple of 256 that
// the row length does not pass. With COMBINE the inputs of all choices make one row.
#include "base/shuffle_reduce.glsl"

// The spare units keep the runs of one unit, which neighbouring threads write, in different banks.
const uint MAX_UNITS = CAPACITY / w_UNIT + 8 / w_RUNS;
const uint RUN_QUADS = RUN / 4;
// The first STAGERS threads take one run of one column in each pass.
const uint PASSES = (CAPACITY / RUN + STAGERS - 1) / STAGERS * COLUMNS;
const uint SUBGROUPS = WORKGROUP / SUBGROUP;

shared float subgroup_squares[COLUMNS][SUBGROUPS];

struct Fetched {
    Floats raw, scales;
};

// The unit, and the run in it.
uvec2 my_run(uint pass) {
    uint nth = pass / COLUMNS * STAGERS + thread;
    return uvec2(nth / w_RUNS, nth % w_RUNS);
}

Fetched fetch_input(uint pass) {
    uvec2 at = my_run(pass);
    uint first = at.x < CHOICES * units ? w_run_index(at.x, at.y) * RUN : 0;
    Fetched found;
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
#ifdef PROLOGUE_LENGTH
        found.raw.quad[quad] = prepared[quad][first / RUN];
#else
        found.raw.quad[quad] = load_quad(x, inputs[pass % COLUMNS], first + 4 * quad, WIDE != 0);
#endif
        found.scales.quad[quad] = norm_quad(first + 4 * quad);
    }
    return found;
}

// Stores one run, times the norm's weights, and adds to `squares`.
void stage(uint column, uvec2 at, Fetched found);

void start_input() {
    // Passes whose loads are in flight together.
    const uint BATCH = NORM != 0 || PASSES == 1 ? 1 : 2;
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) squares[c] = 0.0;
    [[unroll]] for (uint first = 0; first < PASSES; first += BATCH) {
        // No `continue`, and constant bounds: otherwise `found` is kept in memory.
        if (thread < STAGERS && my_run(first).x < CHOICES * units) {
            Fetched found[BATCH];
            [[unroll]] for (uint i = 0; i < BATCH; i++) found[i] = fetch_input(min(first + i, PASSES - 1));
            [[unroll]] for (uint i = 0; i < BATCH; i++) {
                uint pass = first + i;
                if (pass < PASSES && my_run(pass).x < CHOICES * units) stage(pass % COLUMNS, my_run(pass), found[i]);
            }
        }
    }
}

void finish_input() {
#if NORM
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        float part = subgroup_sum(squares[c]);
        if (gl_SubgroupInvocationID == 0) subgroup_squares[c][thread / SUBGROUP] = part;
    }
#endif
    barrier();
#if NORM
    [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
        float part = 0.0;
        for (uint i = gl_SubgroupInvocationID; i < SUBGROUPS; i += SUBGROUP) part += subgroup_squares[c][i];
        squares[c] = subgroup_sum(part);
    }
#endif
}
