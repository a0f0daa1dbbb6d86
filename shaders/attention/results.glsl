// Where a row of attention goes. A row in the making is weighted values, a score that its weights are relative to, and
// their sum. With SPLIT_KV the weighted mean is stored with those two, for merge.comp.

const float LOG2_E = 1.4426950408889634;
// The maximum before any key: finite, so that differences of maxima are never NaN.
const float NO_MAX = -1e38;

// `row` is head, token and batch.
uint row_number(uvec3 row) { return (row.z * dst.ne.z + row.y) * dst.ne.y + row.x; }

// Each form has `finish_row`, which returns what to multiply the row's values by; `results_of`, where a column goes;
// `finish_pair`, the epilogue of two values; and `store_pair`, for two that are `later` columns on from there. Where
// that is a constant, it costs nothing.
#if SPLIT_KV
#define Results Addr
#define EPILOGUE_LENGTH 0

float finish_row(uvec3 row, uint kv_split, vec2 max_and_sum, bool stores) {
    // The stored sum is brought near one, so that it can multiply any value.
    float max_score = max_and_sum.x, sum = max_and_sum.y;
    precise float raised = max_score + floor(log2(max(sum, 1.0))), rise = raised - max_score;
    if (stores) {
        store_u32x2(advance(totals, row_number(row) * kv_splits + kv_split, 8), floatBitsToUint(vec2(raised, sum * exp2(-rise))));
    }
    return sum == 0.0 ? 0.0 : 1.0 / sum;
}

Results results_of(uvec3 row, uint kv_split, uint first_column) {
    return advance(advance(partials, row_number(row) * kv_splits + kv_split, 4 * DV), 4 * first_column);
}

vec2 finish_pair(Results results, uint column, vec2 values) { return values; }

void store_pair(Results results, uint first_column, uint later, vec2 values) {
    store_u32x2(advance(results, 4 * later), floatBitsToUint(values));
}
#else
#include "expr/epilogue.glsl"
#define Results Rows

float finish_row(uvec3 row, uint kv_split, vec2 max_and_sum, bool stores) {
    float max_score = max_and_sum.x, sum = max_and_sum.y, shrink = 1.0;
#if SINKS
    // A sink is one more key, whose value is zero.
    float sink = LOG2_E * load_f32(advance(sinks, row.x, 4));
    shrink = exp2(min(max_score - sink, 0.0));
    sum = sum * shrink + exp2(min(sink - max_score, 0.0));
#endif
    return sum == 0.0 ? 0.0 : shrink / sum;
}

Results results_of(uvec3 row, uint kv_split, uint first_column) {
    return rows_from(advance(row_of(dst, row), first_column, dst.nb.x), row);
}

vec2 finish_pair(Results results, uint column, vec2 values) {
    uvec2 at = min(uvec2(column, column + 1), uvec2(V_LEN - 1));
    return vec2(epilogue(values.x, fetch_operands(results, at.x)), epilogue(values.y, fetch_operands(results, at.y)));
}

void store_pair(Results results, uint first_column, uint later, vec2 values) {
    uint column = first_column + later;
    if (V_LEN != DV && column >= V_LEN) return;
#if WIDE_RESULT
    store_u32x2(advance(results.start[0], 4 * later), floatBitsToUint(values));
#else
    store(dst, results.start[0], later, values.x);
    if (V_LEN % 2 == 0 || column + 1 < V_LEN) store(dst, results.start[0], later + 1, values.y);
#endif
}
#endif
