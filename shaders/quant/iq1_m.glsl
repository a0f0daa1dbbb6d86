// 256 elements in 56 bytes: for each 8 elements the low byte of an entry number, then for each 8 a nibble with the
// number's top bits and whether to move the values down or up by an eighth, then for each 64 four 3-bit scales and a
// nibble of the f16 factor.
#include "quant/iq1_table.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = true;
#define Q_F16_SCALE 8.0
const uint Q(BLOCK_BYTES) = 56;
const uint Q(BLOCK_UNITS) = 8;

struct Q(Unit) {
    Piece4 entries;
    uint tops;
    Piece8 scales;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint TOPS = 32, SCALES = 48;
    const uint ALIGNMENT = FIELD_ALIGNMENT(Q(BLOCK_BYTES), 0);
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch4(advance(block, 4 * part), ALIGNMENT), load_u16(advance(block, TOPS + 2 * part)),
                   fetch8(advance(block, SCALES), ALIGNMENT));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint entries = word(bytes.entries), tops = bytes.tops >> (8 * run), part = unit % Q(BLOCK_UNITS);
    // In eighths, offset by 9.
    const uint UP = 0x02020202u;
    uvec4 q = uvec4(8 * Q(levels)(byte_of(entries, 2 * run), tops) + ((tops & 0x08) != 0 ? 0 : UP),
                    8 * Q(levels)(byte_of(entries, 2 * run + 1), tops >> 4) + ((tops & 0x80) != 0 ? 0 : UP));
    uvec2 scales = words(bytes.scales);
    uvec2 factor = ((scales >> 12) & 0x0fu) | ((scales >> 24) & 0xf0u);
    uint mine = (part < 4 ? scales.x : scales.y) >> (16 * (part / 2 % 2) + 6 * (part % 2));
    float scale = from_f16(factor.x | (factor.y << 8)) * 0.125 * odd_scale((mine >> (3 * run)) & 7);
    return Run(q, scale, -9.0 * scale);
}
