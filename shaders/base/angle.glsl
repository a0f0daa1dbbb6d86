#ifndef ANGLE_GLSL
#define ANGLE_GLSL

// The same angle between -pi and pi, where Vulkan bounds the error of a sine. The first two parts of 2 pi are short,
// so their products are exact even on a device that does not fuse them.
float principal_angle(float x) {
    const vec3 TURN = vec3(6.28125, 1.9350051879882812e-3, 3.0199159819567e-7);
    const float TURNS_PER_RADIAN = 0.15915494;
    float turns = -roundEven(x * TURNS_PER_RADIAN);
    precise float angle = fma(turns, TURN.z, fma(turns, TURN.y, fma(turns, TURN.x, x)));
    return angle;
}

// The same for a number of any size, by Payne and Hanek's method: x is a whole number times a power of two, so only
// the 64 bits of 1 / (2 pi) that this power brings just behind the point count.
float principal_angle_of_any(float x) {
    const uint TURNS_PER_RADIAN[7] = {0, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u};
    const float SHORT_BELOW = 4096.0, RADIANS_PER_UNIT = 6.283185307 / 4294967296.0;
    const uint HIDDEN_ONE = 1u << 23, FIRST_EXPONENT = 127 + 23 - 32;
    uint bits = floatBitsToUint(abs(x));
    if (abs(x) < SHORT_BELOW || bits >= floatBitsToUint(INFINITY)) return principal_angle(x);
    uint whole = (bits & (HIDDEN_ONE - 1)) | HIDDEN_ONE, place = (bits >> 23) - FIRST_EXPONENT, shift = place % 32;
    uvec3 words;
    [[unroll]] for (uint i = 0; i < 3; i++) words[i] = TURNS_PER_RADIAN[place / 32 + i];
    uvec2 window = (words.xy << shift) | (words.yz >> 1 >> (31 - shift));
    uint carried, dropped;
    umulExtended(whole, window.y, carried, dropped);
    return float(int(whole * window.x + carried)) * sign(x) * RADIANS_PER_UNIT;
}

// The sine of a principal angle plus some quarter turns. Vulkan lets `sin` be off by 2^-11, and SwiftShader's is.
float sine_of(float angle, int quarters) {
    const vec2 QUARTER_TURN = vec2(1.5703125, 4.8382679489661923e-4);
    const float QUARTERS_PER_RADIAN = 0.63661977;
    float nearest = roundEven(angle * QUARTERS_PER_RADIAN);
    precise float x = fma(-nearest, QUARTER_TURN.y, fma(-nearest, QUARTER_TURN.x, angle));
    // Taylor's series, which within an eighth of a turn end under f32's last bit.
    float square = x * x;
    float sine = x * (1.0 - square * (1.0 / 6 - square * (1.0 / 120 - square * (1.0 / 5040 - square * (1.0 / 362880)))));
    float cosine = 1.0 - square * (0.5 - square * (1.0 / 24 - square * (1.0 / 720 - square * (1.0 / 40320))));
    quarters += int(nearest);
    float size = (quarters & 1) == 0 ? sine : cosine;
    return (quarters & 2) == 0 ? size : -size;
}

#endif
