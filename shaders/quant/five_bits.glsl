// The values of Q5_0 and Q5_1: element i has bit i of a word on top of its nibble.
#ifndef FIVE_BITS_GLSL
#define FIVE_BITS_GLSL

uvec4 five_bit_run(uvec4 nibbles, uint top_bits, uint run) {
    // Multiplying by this puts bit i of a nibble at bit 4 of byte i.
    const uint SPREAD = 0x02040810u;
    uvec4 tops = (uvec4(top_bits) >> (16 * run + uvec4(0, 4, 8, 12))) & 0xfu;
    return ((nibbles >> (4 * run)) & 0x0f0f0f0fu) | ((tops * SPREAD) & 0x10101010u);
}

#endif
