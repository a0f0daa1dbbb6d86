// The matrix kernels' way out for weights that f16 cannot hold: a thread sums one result by itself, in f32.
//
// Blocks reach past both ends of f16's range. Checking each on the way would slow ordinary weights down, so a weight
// that does not fit becomes an infinity or a NaN, and the sums that it spoils are done again. A row of bf16 or f32 is
// scaled instead, which loses only values far under its amax: its sums are done again if they are small enough to
// notice.

// Elements `4 * quad` to `4 * quad + 3` of the run of a column that this run of the weights meets.
vec4 exact_input(uint column, uint unit, uint run, uint quad);

// Its loops stay rolled: NVIDIA's compiler unrolls only so much of a kernel, and the main loop needs all of that.
float exact_sum(Addr row, uint column, uint first_unit, uint end_unit) {
    wants_f16_factors = false;
    vec4 sums = vec4(0);
    [[dont_unroll]] for (uint unit = first_unit; unit < end_unit; unit++) {
        w_Unit bytes = w_fetch(row, unit, w.ne.x);
        [[dont_unroll]] for (uint run = 0; run < w_RUNS; run++) {
            Floats values = w_floats(bytes, unit, run);
            [[dont_unroll]] for (uint quad = 0; quad < RUN / 4; quad++) {
                sums += values.quad[quad] * exact_input(column, unit, run, quad);
            }
        }
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}
