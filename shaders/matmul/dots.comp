// Small matmuls of f32, such as a router's, whose time is all latency.
//
// A workgroup takes ROWS by COLUMNS results, and its threads share the row length: neighbours load neighbouring quads,
// and each has STEPS of them in flight for every row and column.
#define KEEPS_TO_ROWS
#define LANE_GROUP SUBGROUP
#include "base/lane_group.glsl"
#include "matmul/operands.glsl"
#include "matmul/routing.glsl"

const uint RESULTS = ROWS * COLUMNS, SUBGROUPS = WORKGROUP / SUBGROUP;

shared float subgroup_sums[RESULTS][SUBGROUPS], subgroup_squares[COLUMNS][SUBGROUPS];

// Rows and columns past the end repeat the last one, and are not stored.
uvec2 corner;
uint row_at(uint nth) { return min(corner.x + nth, dst.ne.x - 1); }
uvec3 column_at(uint nth) { return uvec3(min(corner.y + nth, dst.ne.y - 1), 0, 0); }

float sums[RESULTS + 1], squares[COLUMNS + 1];

void multiply(uint first) {
    vec4 weights[STEPS][ROWS], inputs[STEPS][COLUMNS], scales[STEPS];
    [[unroll]] for (uint s = 0; s < STEPS; s++) {
        // Past the row's end the last quad comes again, unused: loads under a branch would wait for each other.
        uint k = min(first + 4 * (s * WORKGROUP + thread), w.ne.x - 4);
        [[unroll]] for (uint r = 0; r < ROWS; r++) weights[s][r] = load_quad(w, row_of(w, uvec3(row_at(r), 0, 0)), k, true);
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) inputs[s][c] = load_quad(x, row_of(x, column_at(c)), k, true);
        scales[s] = norm_quad(k);
    }
    [[unroll]] for (uint n = 0; n < STEPS * COLUMNS; n++) {
        uint s = n / COLUMNS, c = n % COLUMNS;
        bool is_inside = first + 4 * (s * WORKGROUP + thread) < w.ne.x;
        squares[c] += is_inside ? norm_part(inputs[s][c]) : 0.0;
        vec4 scaled = inputs[s][c] * scales[s];
        [[unroll]] for (uint r = 0; r < ROWS; r++) sums[c * ROWS + r] += is_inside ? dot(weights[s][r], scaled) : 0.0;
    }
}

// Leaves the first `count` numbers of `mine`, summed over the subgroup, in `all`.
#define SHARE_SUMS(mine, count, all)                                                         \
    LANE_GROUP_SUMS(mine, count)                                                             \
    [[unroll]] for (uint i = 0; i < (count + SUBGROUP - 1) / SUBGROUP; i++) {                \
        if (i * SUBGROUP + group_lane < count) all[i * SUBGROUP + group_lane][nth_lane_group] = mine[i]; \
    }

void main() {
    corner.x = group;
    corner.y = COLUMNS == 1 ? 0 : divmod(corner.x, div_ceil(dst.ne.y, COLUMNS));
    corner *= uvec2(ROWS, COLUMNS);
    uvec2 mine = uvec2(thread % ROWS, thread / ROWS % COLUMNS);
    Operands extras = fetch_extras(rows_of(column_at(mine.y)), row_at(mine.x));

    [[unroll]] for (uint n = 0; n < RESULTS; n++) sums[n] = squares[n % COLUMNS] = 0.0;
    [[dont_unroll]] for (uint first = 0; first < w.ne.x; first += 4 * STEPS * WORKGROUP) multiply(first);
    SHARE_SUMS(sums, RESULTS, subgroup_sums)
#if NORM
    SHARE_SUMS(squares, COLUMNS, subgroup_squares)
#endif
    barrier();

    if (thread < RESULTS && all(lessThan(corner + mine, dst.ne.xy))) {
        float sum = 0.0, all_squares = 0.0;
        [[unroll]] for (uint subgroup = 0; subgroup < SUBGROUPS; subgroup++) {
            sum += subgroup_sums[thread][subgroup];
            if (NORM != 0) all_squares += subgroup_squares[mine.y][subgroup];
        }
        sum *= norm_factor(all_squares);
        store_result(uvec4(corner + mine, 0, 0), finished(sum, sum, extras));
    }
    finish_results();
}
