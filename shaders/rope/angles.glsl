// Which elements of a head turn together, and by how much.
#include "base/angle.glsl"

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
vec2 rotation(uint pair, uint token, uint tokens) {
    uint exponent;
    uint axis = axis_of(pair, exponent);
    float angle = load(positions, uvec4(axis * tokens + token, 0, 0, 0)) * exp2(float(exponent) * log2_ratio);
#if FACTORS
    angle /= load(factors, uvec4(pair, 0, 0, 0));
#endif
    // YaRN: fast pairs keep their frequency, slow ones are stretched, and a ramp lies between.
    float kept = extrapolation * (1.0 - clamp((float(pair) - ramp_start) * ramp_slope, 0.0, 1.0));
    angle *= mix(frequency_scale, 1.0, kept);
    float rest = principal_angle(angle);
    return vec2(cos(rest), direction * sin(rest)) * magnitude;
}

bool turns(uint nth) { return nth - first_pair < pairs; }

// The n-th two elements of a head.
uvec2 pair_columns(uint nth) {
    return turns(nth) && MODE != NORMAL ? first_pair + nth + uvec2(0, pairs) : 2 * nth + uvec2(0, 1);
}

vec2 turned(vec2 v, vec2 turn) { return vec2(v.x * turn.x - v.y * turn.y, v.x * turn.y + v.y * turn.x); }
