// The values of IQ4_NL and IQ4_XS in shared memory, once for each byte of a word.
// Sixteen entries lie in sixteen banks, so no two lookups conflict, as they would in a table indexed by whole bytes.
#include "quant/iq4_values.glsl"

#define Q_PREPARES
shared uint Q(table)[4][16];

void Q(prepare)() {
    for (uint i = thread; i < 64; i += WORKGROUP) Q(table)[i / 16][i % 16] = iq4_byte(i % 16) << (8 * (i / 16));
    barrier();
}

uvec4 Q(look_up)(uvec4 nibbles, uint run) {
    uvec4 codes = (nibbles >> (4 * run)) & 0x0f0f0f0fu, q = uvec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        [[unroll]] for (uint byte = 0; byte < 4; byte++) q[i] |= Q(table)[byte][byte_of(codes[i], byte)];
    }
    return q;
}
