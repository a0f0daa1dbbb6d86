// The matrix kernel's main loop: one slice is multiplied while the next one's loads are in flight.

// Past the row's end the last unit comes again, and meets zeros in the input.
void fetch_weights(uint unit) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) weights[r] = w_fetch(weight_rows[r], min(unit, units - 1), w.ne.x);
}

bool stages_column(uint c) {
    return TILE_COLUMNS % COLUMNS_AT_ONCE == 0 || c * COLUMNS_AT_ONCE + thread / SHARERS < TILE_COLUMNS;
}

// Past the row's end the last unit comes again here too, and is not staged.
void fetch_input(uint unit, uint run) {
    uint offset = 2 * RUN * w_run_index(min(unit, units - 1), run);
    [[unroll]] for (uint n = 0; n < 2 * MY_COLUMNS; n++) {
        next_input[n / 2][n % 2] = load_u32x4(advance(advance(input_rows[n / 2], offset), 16 * (n % 2)));
    }
}

void stage_input(uint base, uint unit) {
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) {
        if (!stages_column(c)) continue;
        if (WHOLE_STEPS == 0 && unit >= units) next_input[c] = uvec4[](uvec4(0), uvec4(0));
        uint start = base + (c * COLUMNS_AT_ONCE + thread / SHARERS) * PITCH;
#if KNOWN_LAYOUT
        // Matrix q takes quad q of each sharer's run, so the pairs of the four runs interleave.
        [[unroll]] for (uint pair = 0; pair < RUN / 2; pair++) input_slices[start + pair][sharer] = next_input[c][pair / 4][pair % 4];
#else
        [[unroll]] for (uint i = 0; i < 2; i++) input_slices[start + 2 * sharer + i] = next_input[c][i];
#endif
    }
}

// A run of each of this thread's rows, on its way to f16.
#if FLOAT_WEIGHTS
uvec4 run_pairs[MY_ROWS][2];

void decode_run(uint unit, uint run) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Floats values = w_floats(weights[r], unit, run);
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

void decode_run(uint unit, uint run) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        Run decoded = w_decode(weights[r], WHOLE_STEPS != 0 ? unit : min(unit, units - 1), run);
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

void multiply_slice(uint base) {
#if !KNOWN_LAYOUT
    uint my_slices = my_subgroup * DOWN * SIDE * PITCH;
    subgroup_sync();
    [[unroll]] for (uint n = 0; n < 2 * MY_ROWS; n++) {
        uvec4 pairs;
        [[unroll]] for (uint i = 0; i < 4; i++) pairs[i] = packFloat2x16(weight_pair(n / 2, 4 * (n % 2) + i));
        weight_slices[my_slices + (n / 2 * ROWS_AT_ONCE + lane / SHARERS) * PITCH + 2 * sharer + n % 2] = pairs;
    }
    subgroup_sync();
#endif
    [[unroll]] for (uint q = 0; q < SLICE / SIDE; q++) {
        Left lefts[DOWN];
        [[unroll]] for (uint d = 0; d < DOWN; d++) {
#if KNOWN_LAYOUT
            lefts[d] = left_of(weight_pair(2 * d, 2 * q), weight_pair(2 * d, 2 * q + 1), weight_pair(2 * d + 1, 2 * q),
                               weight_pair(2 * d + 1, 2 * q + 1));
#else
            coopMatLoad(lefts[d], weight_slices, my_slices + d * SIDE * PITCH + q * SIDE / 8, PITCH, ROW_MAJOR);
#endif
        }
        [[unroll]] for (uint a = 0; a < ACROSS; a++) {
            Right right;
            coopMatLoad(right, input_slices, base + a * SIDE * PITCH + q * SIDE / 8, PITCH, COLUMN_MAJOR);
            [[unroll]] for (uint d = 0; d < DOWN; d++) sums[d][a] = coopMatMulAdd(lefts[d], right, sums[d][a]);
        }
    }
}

// A step is a unit from each sharer.
void multiply(uint first_step, uint end_step) {
    const uint BUFFER = TILE_COLUMNS * PITCH;
    [[unroll]] for (uint n = 0; n < DOWN * ACROSS; n++) sums[n / ACROSS][n % ACROSS] = Sums(0.0);
    fetch_input(first_step * SHARERS + sharer, 0);
    uint base = 0;
    [[dont_unroll]] for (uint step = first_step; step < end_step; step++) {
        uint unit = step * SHARERS + sharer;
        [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
            if (BUFFERS == 1) barrier();
            stage_input(base, unit);
            bool unit_ends = run == w_RUNS - 1;
            fetch_input(unit_ends ? unit + SHARERS : unit, unit_ends ? 0 : run + 1);
            decode_run(unit, run);
            if (unit_ends) fetch_weights(unit + SHARERS);
            barrier();
            multiply_slice(base);
            base = (BUFFERS - 1) * BUFFER - base;
        }
    }
}
