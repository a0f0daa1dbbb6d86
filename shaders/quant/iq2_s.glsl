// 256 elements in 82 bytes: an f16 factor, then for each 8 elements the low byte of an entry number, then their signs,
// then the numbers' top pairs, then for each 16 a nibble of scale.
#include "quant/codebook.glsl"
#include "quant/codebooks/iq2_s.glsl"

const bool Q(HAS_BIAS) = false;
#define Q_F16_SCALE 8.0
const uint Q(BLOCK_BYTES) = 82;
const uint Q(BLOCK_UNITS) = 8;

#define CODEBOOK IQ2_S_CODEBOOK
#define ENTRY uvec2
#define EXPAND iq2_entry
#include "quant/codebook_table.glsl"

struct Q(Unit) {
    uint factor, tops, scales;
    Piece4 entries, signs;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint SIGNS = 34, TOPS = 66, SCALES = 74;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(block), load_u8(advance(block, TOPS + part)), load_u8(advance(block, SCALES + part)),
                   fetch4(advance(block, 2 + 4 * part), 2), fetch4(advance(block, SIGNS + 4 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uvec2 nth = 2 * run + uvec2(0, 1);
    uvec2 entries = (uvec2(word(bytes.entries)) >> (8 * nth)) & 0xffu;
    entries |= (uvec2(bytes.tops) << (8 - 2 * nth)) & 0x300u;
    uint signs = word(bytes.signs) >> (16 * run);
    uvec4 q = with_signs(uvec4(Q(table)[entries.x], Q(table)[entries.y]), signs, signs >> 8);
    return Run(q, from_f16(bytes.factor) * 0.125 * odd_scale(bytes.scales >> (4 * run)), 0.0);
}
