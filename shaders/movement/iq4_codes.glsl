// Rounds to the values of IQ4_NL and IQ4_XS.
#include "quant/iq4_values.glsl"

// The codes nearest to `values`, and what they stand for.
uvec4 iq4_codes(vec4 values, out vec4 meant) {
    uvec4 codes = uvec4(0);
    meant = vec4(IQ4_VALUES[0]);
    [[unroll]] for (uint code = 1; code < 16; code++) {
        bvec4 past = greaterThanEqual(values, vec4(0.5 * float(IQ4_VALUES[code - 1] + IQ4_VALUES[code])));
        codes += uvec4(past);
        meant = mix(meant, vec4(IQ4_VALUES[code]), past);
    }
    return codes;
}
