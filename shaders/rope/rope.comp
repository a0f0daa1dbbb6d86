// Rotary position embedding, after an optional RMS norm of each head, and optionally straight into rows of a cache.
//
// `lanes` threads share a head, and each takes PAIRS pairs of it. A thread does the same pairs of HEADS heads, which
// turn by the same angles.

const uint NORMAL = 0, MULTI = 8, VISION = 24, INTERLEAVED = 40;

// Which of a token's four positions turns this pair. `exponent` restarts in each section of a vision embedding.
uint axis_of(uint pair, out uint exponent) {
    exponent = pair;
    if ((MODE & MULTI) == 0) return 0;
    uvec4 starts = uvec4(0, sections.x, sections.x + sections.y, sections.x + sections.y + sections.z);
    uint sector = pair % (starts.w + sections.w);
    if (MODE == INTERLEAVED) return sector < 3 * sections[sector % 3] ? sector % 3 : 3;
    uint axis = uint(sector >= starts.y) + uint(sector >= starts.z) + uint(sector >= starts.w);
    if (MODE == VISION) exponent = sector - starts[axis];
    return axis;
}

// Cosine and sine, times the magnitude.
vec2 rotation(uint pair, uint token) {
    // Hardware sines are poor far from zero, so whole turns come off first, in two parts.
    const float TURN = 6.28125, TURN_REST = 0.0019353071795864769;
    uint exponent;
    uint axis = axis_of(pair, exponent);
    float angle = load(positions, uvec4(axis * a.ne.z + token, 0, 0, 0)) * exp2(float(exponent) * log2_ratio);
#if FACTORS
    angle /= load(factors, uvec4(pair, 0, 0, 0));
#endif
    // YaRN: fast pairs keep their frequency, slow ones are stretched, and a ramp lies between.
    float kept = extrapolation * (1.0 - clamp((float(pair) - ramp_start) * ramp_slope, 0.0, 1.0));
    angle *= mix(frequency_scale, 1.0, kept);
    float turns = round(angle / (TURN + TURN_REST));
    precise float rest = fma(-turns, TURN_REST, fma(-turns, TURN, angle));
    return vec2(cos(rest), direction * sin(rest)) * magnitude;
}

void main() {
    uint nth_head = global_thread, lane = peel(nth_head, lanes);
    uvec4 shape = uvec4(1, div_ceil(a.ne.y, HEADS), a.ne.zw);
    // Spare threads repeat the first head, as a norm's shuffles need them all, and store nothing.
    uvec3 place = nth_row(shape, global_thread < thread_count ? nth_head : 0);
    uvec3 target = place;
#if ROW_LIST
    target.y = load_index(row_list, uvec4(place.y, 0, 0, 0));
#endif

    uvec2 columns[PAIRS];
    vec2 turn[PAIRS], scales[PAIRS], values[HEADS][PAIRS];
    [[unroll]] for (uint i = 0; i < PAIRS; i++) {
        uint nth = min(lane + i * lanes, a.ne.x / 2 - 1), pair = nth - first_pair;
        bool turns = pair < pairs;
        columns[i] = turns && MODE != NORMAL ? 2 * first_pair + pair + uvec2(0, pairs) : 2 * nth + uvec2(0, 1);
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            Addr row = row_of(a, uvec3(min(place.x * HEADS + h, a.ne.y - 1), place.yz));
            values[h][i] = vec2(load(a, row, columns[i].x), load(a, row, columns[i].y));
        }
#if NORM
        scales[i] = vec2(load_f32(advance(norm_weight, columns[i].x, 4)), load_f32(advance(norm_weight, columns[i].y, 4)));
#endif
        if (turns) turn[i] = rotation(pair, place.y);
    }

    [[unroll]] for (uint h = 0; h < HEADS; h++) {
#if NORM
        float squares = 0.0;
        [[unroll]] for (uint i = 0; i < PAIRS; i++) {
            if (lane + i * lanes < a.ne.x / 2) squares += dot(values[h][i], values[h][i]);
        }
        float factor = inversesqrt(subgroupAdd(squares) / float(a.ne.x) + eps);
        [[unroll]] for (uint i = 0; i < PAIRS; i++) values[h][i] *= factor * scales[i];
#endif
        target.x = place.x * HEADS + h;
        if (global_thread >= thread_count || target.x >= a.ne.y || target.y >= dst.ne.z) continue;
        Addr row = row_of(dst, target);
        [[unroll]] for (uint i = 0; i < PAIRS; i++) {
            uint nth = lane + i * lanes;
            if (nth >= a.ne.x / 2) continue;
            vec2 v = values[h][i];
            if (nth - first_pair < pairs) v = vec2(v.x * turn[i].x - v.y * turn[i].y, v.x * turn[i].y + v.y * turn[i].x);
            store(dst, row, columns[i].x, v.x);
            store(dst, row, columns[i].y, v.y);
        }
    }
}
