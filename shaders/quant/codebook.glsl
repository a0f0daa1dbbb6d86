// What the IQ formats share. An entry of a codebook gives the levels of four or eight neighbouring elements.
//
// In quant/codebooks/, word i has entry i in its low nibbles, and entry i of the second half in its high nibbles.
// Byte j holds element j's level; with eight elements, that takes two bits and element j + 4 takes the next two.
#ifndef CODEBOOK_GLSL
#define CODEBOOK_GLSL

const uint EACH_BYTE = 0x01010101u;

uvec2 eight_levels(uint nibbles) { return uvec2(nibbles, nibbles >> 2) & (3 * EACH_BYTE); }

// Levels stand for 8, 25 and 43.
uvec2 iq2_entry(uint nibbles) {
    uvec2 levels = eight_levels(nibbles);
    return 8 * EACH_BYTE + 17 * levels + ((levels >> 1) & EACH_BYTE);
}

// Levels stand for 4, 12 and so on to 52, then 62.
uint iq3_xxs_entry(uint nibbles) {
    uint levels = nibbles & (7 * EACH_BYTE);
    return 4 * EACH_BYTE + 8 * levels + (((levels + EACH_BYTE) >> 2) & (2 * EACH_BYTE));
}

// Levels stand for the odd numbers.
uint iq3_s_entry(uint nibbles) { return EACH_BYTE + 2 * (nibbles & (7 * EACH_BYTE)); }

float odd_scale(uint nibble) { return float(2 * (nibble & 0xf) + 1); }

// Seven sign bits, and an eighth that makes the number of negative elements even.
uint even_signs(uint bits) { return (bits & 0x7f) | (uint(bitCount(bits & 0x7f)) << 7); }

// Negates the bytes whose bits are set in the low bytes of `first` and `second`. No size is zero, so nothing carries.
uvec4 with_signs(uvec4 sizes, uint first, uint second) {
    uvec4 negative = uvec4(spread_bits(first), spread_bits(first >> 4), spread_bits(second), spread_bits(second >> 4));
    return (sizes ^ (negative * 0xff)) + negative;
}

#endif
