// Scales for the formats in which an element is a signed scale times a signed level.

// Levels run from minus this, and so do the integers of scales.
const float LEVEL_REACH = FORMAT == TYPE_Q3_K ? 4.0 : FORMAT == TYPE_Q6_K ? 32.0 : 127.0;
const float SCALE_REACH = FORMAT == TYPE_Q6_K ? 128.0 : 32.0;

float nearest_whole(float value, float reach) { return clamp(nearest_even(value), -reach, reach - 1.0); }

#if FORMAT == TYPE_IQ4_XS
#include "movement/iq4_codes.glsl"

vec4 nearest_levels(vec4 values) {
    vec4 levels;
    iq4_codes(values, levels);
    return levels;
}
#else
vec4 nearest_levels(vec4 values) { return clamp(nearest_even(values), -LEVEL_REACH, LEVEL_REACH - 1.0); }
#endif

// The sums of a least-squares fit in which each element counts by its square. The scale is their quotient, and the
// error falls as `match * match / energy` grows.
struct Fit {
    float match, energy;
};

float scale_of(Fit fit) { return fit.energy > 0.0 ? quotient(fit.match, fit.energy) : 0.0; }

// The levels under trial.
vec4 levels[PART_QUADS];

Fit try_levels(float levels_per_unit) {
    Fit fit = Fit(0.0, 0.0);
    FOR_EACH_QUAD(i) {
        vec4 x = part[i];
        levels[i] = nearest_levels(levels_per_unit * x);
        precise vec4 weighted = x * x * levels[i];
        // The formats round the same product differently.
        precise vec4 match = FORMAT == TYPE_IQ4_XS ? weighted * x : x * x * x * levels[i];
        precise vec4 energy = weighted * levels[i];
        fit = Fit(add_in_order(fit.match, match), add_in_order(fit.energy, energy));
    }
    return fit;
}

#if FORMAT == TYPE_Q3_K
// Moves one level to where the other elements' scale would have it, if the whole fit gains.
void improve(float x, inout float level, inout Fit fit) {
    precise float weight = x * x;
    precise float match = fit.match - weight * x * level, energy = fit.energy - weight * level * level;
    if (!(match > 0.0)) return;
    float moved = nearest_whole(quotient(x * energy, match), LEVEL_REACH);
    match += weight * x * moved;
    energy += weight * moved * moved;
    precise float after = match * match * fit.energy, before = fit.match * fit.match * energy;
    if (moved != level && energy > 0.0 && after > before) {
        level = moved;
        fit = Fit(match, energy);
    }
}

// By coordinate descent, from the levels that give the extreme element the lowest.
float best_scale(float extreme) {
    const uint SWEEPS = 5;
    Fit fit = try_levels(quotient(-LEVEL_REACH, extreme));
    [[dont_unroll]] for (uint sweep = 0; sweep < SWEEPS; sweep++) {
        [[unroll]] for (uint i = 0; i < PART_LEN; i++) improve(part[i / 4][i % 4], levels[i / 4][i % 4], fit);
    }
    return scale_of(fit);
}
#else
// Each candidate puts the extreme element at or near the lowest level. In IQ4_XS the first puts it at the other end.
float best_scale(float extreme) {
    const bool IQ4 = FORMAT == TYPE_IQ4_XS;
    const int STEPS = IQ4 ? 7 : 9;
    const float STEP = IQ4 ? -1.0 : 0.1;
    Fit first = try_levels(IQ4 ? quotient(1.0, quotient(extreme, LEVEL_REACH)) : quotient(-LEVEL_REACH, extreme));
    float scale = scale_of(first);
    precise float merit = scale * first.match;
    [[dont_unroll]] for (int step = -STEPS; step <= STEPS; step++) {
        if (step == 0 && !IQ4) continue;
        precise float reach = LEVEL_REACH + STEP * float(step);
        Fit fit = try_levels(quotient(-reach, extreme));
        precise float gain = fit.match * fit.match, needed = merit * fit.energy;
        if (fit.energy > 0.0 && gain > needed) {
            scale = scale_of(fit);
            merit = scale * fit.match;
        }
    }
    return scale;
}
#endif

// The extreme scale gets the lowest integer. Codes are the integers plus SCALE_REACH.
Scales choose_scales() {
    float extreme = 0.0;
    [[unroll]] for (uint i = 0; i < PART_LEN; i++) extreme = larger_in_size(extreme, part[i / 4][i % 4]);
    float scale = abs(extreme) < NEGLIGIBLE ? 0.0 : best_scale(extreme);
    float unit = lane_group_extreme(scale) * (-1.0 / SCALE_REACH), inverse = inverse_or_zero(unit);
    float factor = FORMAT == TYPE_IQ4_XS ? unit : inverse_or_zero(inverse);
    return Scales(vec2(factor, 0), uvec2(nearest_whole(inverse * scale, SCALE_REACH) + SCALE_REACH, 0));
}

uvec4 codes_of(vec4 values, Scales scales) {
    float multiple = float(scales.codes.x) - SCALE_REACH;
#if FORMAT == TYPE_IQ4_XS
    vec4 meant;
    return iq4_codes(values * inverse_or_zero(scales.factors.x * multiple), meant);
#else
    float scale = rounded_as(TYPE_F16, scales.factors.x) * multiple;
    return uvec4((scale == 0.0 ? vec4(0) : nearest_levels(quotient(values, scale))) + LEVEL_REACH);
#endif
}
