// The prompt kernel's way out for what f16 cannot hold: a row is done again in f32, a key at a time.
//
// That is a row that sees a key or a value that was staged as zeros; and, where the cache reaches under f16's range,
// one in which values that small would show. Whether a row is done again never depends on a key that it does not see.

// Staging moves an element by up to 2^-25. A larger factor on the scores than this, or a smaller result, would show
// that.
const float STEEP = 0.25, FAINT = 1.0 / 32768.0;
const bool HAS_WIDE_KEYS = K_TYPE == TYPE_F32 || K_TYPE == TYPE_BF16, HAS_WIDE_VALUES = V_TYPE == TYPE_F32 || V_TYPE == TYPE_BF16;

const uint SLICE_OCTETS = V_STEPS * MMA_DIM / 8;
const uint MY_K_OCTETS = (DK / 8 + THREADS_PER_ROW - 1) / THREADS_PER_ROW;
const uint MY_V_OCTETS = (SLICE_OCTETS + THREADS_PER_ROW - 1) / THREADS_PER_ROW;

bool is_steep(float score_factor) { return HAS_WIDE_KEYS && abs(score_factor) > STEEP; }

bool fits_f16(mat2x4 values) {
    const float ROUNDS_TO_INFINITY = 65520.0;
    return all(lessThan(abs(values[0]), vec4(ROUNDS_TO_INFINITY))) && all(lessThan(abs(values[1]), vec4(ROUNDS_TO_INFINITY)));
}

// This thread's octets of a key and a value. One past the end is the last again, and counts for nothing.
uint key_octet(uint nth) { return min(nth * THREADS_PER_ROW + lane % THREADS_PER_ROW, DK / 8 - 1); }
uint value_octet(uint nth) { return min(slice * SLICE_OCTETS + nth * THREADS_PER_ROW + lane % THREADS_PER_ROW, DV / 8 - 1); }
mat2x4 query_octet(Addr query, uint nth) {
    return mat2x4(load_query(query, 8 * key_octet(nth)), load_query(query, 8 * key_octet(nth) + 4));
}

float exact_product(Addr query, Addr key, inout bool fits) {
    float product = 0.0;
    for (uint o = 0; o < MY_K_OCTETS; o++) {
        mat2x4 left = query_octet(query, o), right = k_octet_floats(k_fetch_octet(key, key_octet(o)), key_octet(o));
        if (o * THREADS_PER_ROW + lane % THREADS_PER_ROW < DK / 8) {
            product += dot(left[0], right[0]) + dot(left[1], right[1]);
        }
        fits = fits && fits_f16(right);
    }
    FOR_EACH_GAP(1, THREADS_PER_ROW) product += subgroupShuffleXor(product, gap);
    return product;
}

// Goes through the keys from `first_key` to `end_key`. Stores the row if it has to, and says so.
bool redo_row(uvec3 row, bool is_real, bool is_faint, uint kv_split, uint first_key, uint end_key) {
    Addr query = row_of(q, row.yxz);
    uint query_amax = 0;
    for (uint o = 0; HAS_WIDE_KEYS && o < MY_K_OCTETS; o++) {
        query_amax = max(query_amax, exponent_bits(query_octet(query, o)));
    }
    uint is_needed = uint(is_faint || is_steep(score_factor(scale_for(query_amax))));

    float max_score = NO_MAX, sum = 0.0;
    mat2x4 totals[MY_V_OCTETS];
    [[unroll]] for (uint o = 0; o < MY_V_OCTETS; o++) totals[o] = mat2x4(vec4(0), vec4(0));
    // A row whose sum is NaN stays so, which ends the work early once a model has overflowed.
    [[dont_unroll]] for (uint key = first_key; key < end_key && subgroupAny(is_finite(sum)); key++) {
        float bias = bias_of(row.y, key);
        if (!subgroupAny(!is_masked(bias) && is_finite(sum))) continue;
        bool fits = true;
        uint cached = cache_row(key);
        float product = exact_product(query, advance(all_keys, cached, k.nb.y), fits);
        if (is_masked(bias)) continue;

        float score = capped(product * score_factor(1.0)) + mask_factor(row.x) * bias;
        vec2 weights = exp2(vec2(max_score, score) - max(max_score, score));
        max_score = max(max_score, score);
        sum = sum * weights.x + weights.y;
        [[unroll]] for (uint o = 0; o < MY_V_OCTETS; o++) {
            mat2x4 value = v_octet_floats(v_fetch_octet(advance(all_values, cached, v.nb.y), value_octet(o)), value_octet(o));
            totals[o] = totals[o] * weights.x + value * weights.y;
            fits = fits && fits_f16(value);
        }
        is_needed |= uint(!fits);
    }
    FOR_EACH_GAP(1, THREADS_PER_ROW) is_needed |= subgroupShuffleXor(is_needed, gap);
    if (is_needed == 0 || !is_real) return false;

    float factor = finish_row(row, kv_split, vec2(max_score, sum), slice == 0 && lane % THREADS_PER_ROW == 0);
    Results results = results_of(row, kv_split, 0);
    [[unroll]] for (uint n = 0; n < 4 * MY_V_OCTETS; n++) {
        uint nth = n / 4 * THREADS_PER_ROW + lane % THREADS_PER_ROW, octet = slice * SLICE_OCTETS + nth;
        vec4 quad = totals[n / 4][n / 2 % 2] * factor;
        uint column = 8 * octet + 2 * (n % 4);
        if (nth < SLICE_OCTETS && octet < DV / 8) {
            store_pair(results, 0, column, finish_pair(results, column, n % 2 == 0 ? quad.xy : quad.zw));
        }
    }
    return true;
}

// A bit for each of this thread's rows whose results are small enough for staging to have spoilt them.
uint find_faint_rows() {
    if (!HAS_WIDE_VALUES) return 0;
    float sizes[MY_ROWS];
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) sizes[r] = 0.0;
    [[unroll]] for (uint step = 0; step < V_STEPS; step++) {
        Pairs pairs = pairs_at(outputs, step);
        [[unroll]] for (uint n = 0; n < 2 * MY_ROWS * MY_PAIRS; n++) {
            uint r = n / 2 / MY_PAIRS;
            sizes[r] = max(sizes[r], abs(pairs.at[r][n / 2 % MY_PAIRS][n % 2]));
        }
    }
    uint faint = 0;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        FOR_EACH_GAP(1, THREADS_PER_ROW) sizes[r] = max(sizes[r], subgroupShuffleXor(sizes[r], gap));
        if (sizes[r] < FAINT * sums[r] && slice * SLICE_OCTETS < DV / 8) faint |= 1u << r;
    }
    return faint;
}

// A bit for each of this thread's rows that is stored by now.
uint redo_rows(uint first_row, uint row_count, uint kv_split) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) found_misfit = found_misfit || is_steep(score_factors[r]);
    if (found_misfit) has_misfits = true;
    barrier();
    uint faint = find_faint_rows(), stored = 0;
    if (!subgroupAny(has_misfits || faint != 0) || first_row >= row_count) return 0;
    [[dont_unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        // An index that is not a constant would keep `rows` in memory.
        uvec3 row = rows[0];
        [[unroll]] for (uint other = 1; other < MY_ROWS; other++) row = other == r ? rows[other] : row;
        bool is_real = first_row + pair_row(r) < row_count, is_faint = (faint >> r & 1) != 0;
        if (redo_row(row, is_real, is_faint, kv_split, kv_split * split_keys, min((kv_split + 1) * split_keys, key_count))) {
            stored |= 1u << r;
        }
    }
    return stored;
}
