// 256 elements in 110 bytes: an f16 factor, then for each 4 elements the low byte of an entry number, then the numbers'
// top bits, then a sign for each element, then for each 32 a nibble of scale.
#include "quant/codebook.glsl"
#include "quant/codebooks/iq3_s.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = false;
const uint Q(BLOCK_BYTES) = 110;
const uint Q(BLOCK_UNITS) = 8;

#define CODEBOOK IQ3_S_CODEBOOK
#define ENTRY uint
#define EXPAND iq3_s_entry
#include "quant/codebook_table.glsl"

struct Q(Unit) {
    uint factor, tops, scales;
    Piece8 entries;
    Piece4 signs;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint TOPS = 66, SIGNS = 74, SCALES = 106;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(block), load_u8(advance(block, TOPS + part)), load_u8(advance(block, SCALES + part / 2)),
                   fetch8(advance(block, 2 + 8 * part), 2), fetch4(advance(block, SIGNS + 4 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint entries = words(bytes.entries)[run], signs = word(bytes.signs) >> (16 * run);
    uvec4 q;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint sizes = Q(table)[byte_of(entries, i) | ((bytes.tops << (8 - 4 * run - i)) & 0x100)];
        // Negating an odd byte flips all but its lowest bit.
        q[i] = sizes ^ (spread_bits(signs >> (4 * i)) * 0xfe);
    }
    return Run(q, from_f16(bytes.factor) * odd_scale(bytes.scales >> (4 * (unit % 2))), 0.0);
}
