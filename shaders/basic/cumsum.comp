// The running sum of each row. A segment starts from the sums of those before it.
#include "base/rows.glsl"

// One component for each quad that a thread holds.
#define Scanned vec4
#define SCAN_SLOTS sum_slots
#include "base/scan.glsl"

// A thread's columns are neighbours here, with or without QUADS.
Cursor nth_run(uint round, uint i) { return Cursor(my_row, nth_start(round, i) + 4 * lane, 1, row_end); }

void main() {
    vec4 sums = vec4(0), totals = vec4(0);
#if PASS == PASS_MEASURE
    for (uint round = 0; round < rounds; round++) {
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) sums += load(src, nth_cursor(round, i));
    }
    scan_lane_group(vec4(sum_of(sums), 0, 0, 0), lanes, totals);
    if (has_row && lane == 0) store_f32(advance(summaries_out, lane_group, STORED_BYTES), totals.x);
#else
#if PASS == PASS_APPLY
    for (uint part = lane; has_row && part < segment; part += lanes) {
        sums.x += load_f32(advance(summaries_in, row_number * parts + part, STORED_BYTES));
    }
    scan_lane_group(sums, lanes, totals);
#endif
    float carry = totals.x;
    for (uint round = 0; round < rounds; round++) {
        vec4 held[PER_THREAD];
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) held[i] = load(src, nth_run(round, i));
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            [[unroll]] for (uint j = 1; j < 4; j++) held[i][j] += held[i][j - 1];
            sums[i] = held[i].w;
        }
        vec4 before = scan_lane_group(sums, lanes, totals);
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            store(dst, nth_run(round, i), held[i] + (carry + before[i]));
            carry += totals[i];
        }
    }
#endif
}
