// Scales for the formats in which an element is a scale times its code, less a minimum.

const float TOP_CODE = FORMAT == TYPE_Q2_K ? 3.0 : FORMAT == TYPE_Q4_K ? 15.0 : 31.0;
const float TOP_SCALE = FORMAT == TYPE_Q2_K ? 15.0 : 63.0;
// Each candidate spreads the part's range over a little more or less than all codes.
const uint CANDIDATES = FORMAT == TYPE_Q4_K ? 21 : 16;
const float FIRST_STRETCH = FORMAT == TYPE_Q4_K ? -1.0 : -0.5, STRETCH_STEP = 0.1;

struct Line {
    float slope, start;
};

// An element's error counts by its size plus this.
float base_weight;
vec4 weights(uint quad) {
    precise vec4 sum = base_weight + abs(part[quad]);
    return sum;
}

// The codes under trial.
vec4 codes[PART_QUADS];

void try_codes(float start, float codes_per_unit) {
    FOR_EACH_QUAD(i) {
        precise vec4 place = codes_per_unit * (part[i] - start);
        codes[i] = clamp(nearest_even(place), 0.0, TOP_CODE);
    }
}

float error_of(Line line) {
    float error = 0.0;
    FOR_EACH_QUAD(i) {
        precise vec4 miss = line.slope * codes[i] + line.start - part[i];
        precise vec4 terms = weights(i) * (FORMAT == TYPE_Q2_K ? abs(miss) : miss * miss);
        error = add_in_order(error, terms);
    }
    return error;
}

// Weighted least squares from the codes to the elements, with a start of at most zero. False if all codes are alike.
bool regress(out Line line) {
    float w = 0.0, wx = 0.0, wc = 0.0, wcc = 0.0, wcx = 0.0;
    FOR_EACH_QUAD(i) {
        precise vec4 by_value = weights(i) * part[i], by_code = weights(i) * codes[i];
        precise vec4 squares = by_code * codes[i], mixed = by_code * part[i];
        w = add_in_order(w, weights(i));
        wx = add_in_order(wx, by_value);
        wc = add_in_order(wc, by_code);
        wcc = add_in_order(wcc, squares);
        wcx = add_in_order(wcx, mixed);
    }
    precise float determinant = w * wcc - wc * wc, slope = w * wcx - wx * wc, start = wcc * wx - wc * wcx;
    line = Line(quotient(slope, determinant), quotient(start, determinant));
    if (line.start > 0.0) line = Line(quotient(wcx, wcc), 0.0);
    return determinant > 0.0;
}

Line best_line() {
    vec4 lows = vec4(0), highs = part[0];
    float squares = 0.0;
    FOR_EACH_QUAD(i) {
        lows = min(lows, part[i]);
        highs = max(highs, part[i]);
        precise vec4 terms = part[i] * part[i];
        squares = add_in_order(squares, terms);
    }
    float low = min(min(lows.x, lows.y), min(lows.z, lows.w)), high = max(max(highs.x, highs.y), max(highs.z, highs.w));
    if (high == low) return Line(0.0, low);
    base_weight = FORMAT == TYPE_Q2_K ? 0.0 : square_root(squares * (1.0 / PART_LEN));

    float codes_per_unit = quotient(TOP_CODE, high - low);
    try_codes(low, codes_per_unit);
    Line best = Line(quotient(1.0, codes_per_unit), low);
    float least = error_of(best);
    [[dont_unroll]] for (uint candidate = 0; candidate < CANDIDATES; candidate++) {
        precise float spread = FIRST_STRETCH + STRETCH_STEP * float(candidate) + TOP_CODE;
        try_codes(best.start, quotient(spread, high - best.start));
        Line line;
        bool found = regress(line);
        float error = error_of(line);
        if (found && error < least) {
            best = line;
            least = error;
        }
    }
    return best;
}

Scales choose_scales() {
    Line line = best_line();
    vec2 mine = vec2(line.slope, -line.start);
    Scales scales;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        float top = max(lane_group_max(mine[i]), 0.0);
        scales.factors[i] = quotient(top, TOP_SCALE);
        scales.codes[i] = top > 0.0 ? uint(clamp(nearest_even(quotient(TOP_SCALE, top) * mine[i]), 0.0, TOP_SCALE)) : 0;
    }
    return scales;
}

uvec4 codes_of(vec4 values, Scales scales) {
    vec2 factors = vec2(rounded_as(TYPE_F16, scales.factors.x), rounded_as(TYPE_F16, scales.factors.y));
    precise vec2 stored = factors * vec2(scales.codes);
    precise vec4 raised = values + stored.y;
    return stored.x == 0.0 ? uvec4(0) : uvec4(clamp(nearest_even(quotient(raised, stored.x)), 0.0, TOP_CODE));
}
