// The matrix kernel's main loop for few columns, where memory bandwidth is the limit. Needs KNOWN_LAYOUT.
//
// Both operands go straight to registers, so there is no barrier to wait at. A team of TEAM subgroups shares its rows
// and takes their steps in turn, so that the device is filled without splitting tiles among workgroups.

const uint MY_COLUMNS = TILE_COLUMNS / ROWS_AT_ONCE;
const uint SUM_QUADS = DOWN * ACROSS * HELD / 4;

shared vec4 team_sums[TEAM > 1 ? SUM_QUADS : 1][WORKGROUP];

uint member = my_subgroup % TEAM;

void aim_at_row(uint r, Addr matrix, uint top, uint row) { weight_rows[r] = advance(matrix, row, w.nb.y); }

// `band` bands on from the start of a slice.
uvec4 fetch_octet(uint place, uint slice, uint band) {
    return load_u32x4(advance(advance(halves, 2 * slice + band, band_bytes), place));
}

void start_weights(uint first_step) {
    [[unroll]] for (uint s = 0; s < STEPS; s++) fetch_weights(s, (first_step + s * TEAM + member) * SHARERS + sharer);
}

// Leaves the team's total with its first member. True for that one.
bool join_team() {
    if (TEAM == 1) return true;
    [[unroll]] for (uint n = 0; n < SUM_QUADS; n++) team_sums[n][thread] = sum_quad(n);
    barrier();
    if (member != 0) return false;
    [[unroll]] for (uint n = 0; n < SUM_QUADS * (TEAM - 1); n++) {
        add_to_quad(n % SUM_QUADS, team_sums[n % SUM_QUADS][thread + (1 + n / SUM_QUADS) * SUBGROUP]);
    }
    return true;
}

bool multiply(uint first_step, uint end_step) {
    uint places[MY_COLUMNS];
    [[unroll]] for (uint c = 0; c < MY_COLUMNS; c++) places[c] = input_place(c * ROWS_AT_ONCE + lane / SHARERS);
    [[dont_unroll]] for (uint round = first_step; round + member < end_step; round += STEPS * TEAM) {
        uvec4 octets[STEPS][2 * w_RUNS][MY_COLUMNS];
        [[unroll]] for (uint n = 0; n < STEPS * 2 * w_RUNS * MY_COLUMNS; n++) {
            uint c = n % MY_COLUMNS, band = n / MY_COLUMNS % (2 * w_RUNS), s = n / MY_COLUMNS / (2 * w_RUNS);
            octets[s][band][c] = fetch_octet(places[c], min(round + s * TEAM + member, end_step - 1) * w_RUNS, band);
        }
        [[unroll]] for (uint s = 0; s < STEPS; s++) {
            uint step = round + s * TEAM + member;
            if (s > 0 && step >= end_step) break;
            [[unroll]] for (uint run = 0; run < w_RUNS; run++) {
                decode_run(s, step * SHARERS + sharer, run);
                [[unroll]] for (uint n = 0; n < 4 * ACROSS * DOWN; n++) {
                    uint d = n % DOWN, a = n / DOWN % ACROSS, q = n / DOWN / ACROSS, band = 2 * run + q / 2;
                    Right right = input_right(octets[s][band][2 * a], octets[s][band][min(2 * a + 1, MY_COLUMNS - 1)], q);
                    sums[d][a] = coopMatMulAdd(decoded_left(d, q), right, sums[d][a]);
                }
            }
        }
        if (round + STEPS * TEAM + member < end_step) start_weights(round + STEPS * TEAM);
    }
    return join_team();
}
