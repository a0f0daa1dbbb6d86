// Where a row of attention goes. A row in the making is weighted values, its peak score, and the sum of its weights;
// weights are relative to the peak. With SPLITS that is stored as it is, for merge.comp.

const float LOG2_E = 1.4426950408889634;
// The peak before any key: finite, so that differences of peaks are never NaN.
const float NO_PEAK = -1e38;

// `row` is head, token and batch.
uint row_number(uvec3 row) { return (row.z * dst.ne.z + row.y) * dst.ne.y + row.x; }

#if SPLITS
// Returns what to multiply the row's values by.
float finish_row(uvec3 row, uint part, vec2 peak_and_sum, bool stores) {
    if (stores) store_u32x2(advance(totals, row_number(row) * parts + part, 8), floatBitsToUint(peak_and_sum));
    return 1.0;
}

void store_pair(uvec3 row, uint part, uint column, vec2 values) {
    store_u32x2(advance(advance(partials, row_number(row) * parts + part, 4 * DV), 4 * column), floatBitsToUint(values));
}
#else
float finish_row(uvec3 row, uint part, vec2 peak_and_sum, bool stores) {
    float peak = peak_and_sum.x, sum = peak_and_sum.y, shrink = 1.0;
#if SINKS
    // A sink is one more key, whose value is zero.
    float sink = LOG2_E * load_f32(advance(sinks, row.x, 4));
    shrink = exp2(min(peak - sink, 0.0));
    sum = sum * shrink + exp2(min(sink - peak, 0.0));
#endif
    return sum == 0.0 ? 0.0 : shrink / sum;
}

void store_pair(uvec3 row, uint part, uint column, vec2 values) {
#if WIDE_RESULT
    store_u32x2(advance(row_of(dst, row), 4 * column), floatBitsToUint(values));
#else
    store(dst, uvec4(column, row), values.x);
    store(dst, uvec4(column + 1, row), values.y);
#endif
}
#endif
