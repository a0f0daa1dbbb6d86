// The matrix kernel's main loop for few columns, where memory bandwidth is the limit. Needs KNOWN_LAYOUT.
//
// Both operands go straight to registers, so there is no barrier to wait at. A team of K_SUBGROUPS subgroups shares its
// rows and takes their steps in turn, so that the device is filled without splitting tiles among workgroups.

const uint MY_COLUMNS = TILE_COLUMNS / ROWS_AT_ONCE;
const uint SUM_QUADS = TILES_M * TILES_N * FRAGMENT_LEN / 4;

shared vec4 subgroup_sums[K_SUBGROUPS > 1 ? SUM_QUADS : 1][WORKGROUP];

uint member = my_subgroup % K_SUBGROUPS;

void aim_at_row(uint r, Addr matrix, uint top, uint row) { weight_rows[r] = advance(matrix, row, w.nb.y); }
#define scale_row(r, factor) weight_factors[r] = factor

// `k_block` K-blocks on from the start of a slice.
uvec4 fetch_octet(uint place, uint slice, uint k_block) {
    return load_u32x4(advance(advance(input_f16, 2 * slice + k_block, k_block_bytes), place));
}

void start_weights(uint first_step) {
    [[unroll]] for (uint s = 0; s < STEPS; s++) {
        fetch_weights(s, (first_step + s * K_SUBGROUPS + member) * THREADS_PER_ROW + row_lane);
    }
}

// Leaves the team's total with its first member. True for that one.
bool reduce_subgroups() {
    if (K_SUBGROUPS == 1) return true;
    [[unroll]] for (uint n = 0; n < SUM_QUADS; n++) subgroup_sums[n][thread] = sum_quad(n);
    barrier();
    if (member != 0) return false;
    [[unroll]] for (uint n = 0; n < SUM_QUADS * (K_SUBGROUPS - 1); n++) {
        add_to_quad(n % SUM_QUADS, subgroup_sums[n % SUM_QUADS][thread + (1 + n / SUM_QUADS) * SUBGROUP]);
    }
    return true;
}

bool multiply(uint first_step, uint end_step) {
    uint places[MY_COLUMNS];
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) places[c] = input_place(c * ROWS_AT_ONCE + lane / THREADS_PER_ROW);
    [[dont_unroll]] for (uint round = first_step; round + member < end_step; round += STEPS * K_SUBGROUPS) {
        uvec4 octets[STEPS][2 * w_RUNS][MY_COLUMNS];
        [[unroll]] for (uint n = 0; n < STEPS * 2 * w_RUNS * MY_COLUMNS; n++) {
            uint c = n % MY_COLUMNS, k_block = n / MY_COLUMNS % (2 * w_RUNS), s = n / MY_COLUMNS / (2 * w_RUNS);
            octets[s][k_block][c] = fetch_octet(places[c], min(round + s * K_SUBGROUPS + member, end_step - 1) * w_RUNS, k_block);
        }
        [[unroll]] for (uint s = 0; s < STEPS; s++) {
            uint step = round + s * K_SUBGROUPS + member;
            if (s > 0 && step >= end_step) break;
            [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
                decode_run(s, step * THREADS_PER_ROW + row_lane, run);
                [[unroll]] for (uint n = 0; n < 4 * TILES_N * TILES_M; n++) {
                    uint d = n % TILES_M, a = n / TILES_M % TILES_N, q = n / TILES_M / TILES_N, k_block = 2 * run + q / 2;
                    FragmentB b = input_b(octets[s][k_block][2 * a], octets[s][k_block][min(2 * a + 1, MY_COLUMNS - 1)], q);
                    sums[d][a] = multiply_add(decoded_a(d, q), b, sums[d][a]);
                }
            }
        }
        // After the last round too: a condition would cost a copy of every register that is loaded.
        start_weights(round + STEPS * K_SUBGROUPS);
    }
    return reduce_subgroups();
}
