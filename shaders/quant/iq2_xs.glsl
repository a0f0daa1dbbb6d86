// 256 elements in 74 bytes: an f16 factor, for each 8 elements a 9-bit entry number and 7 bits of signs, then for
// each 16 a nibble of scale.
#include "quant/codebook.glsl"
#include "quant/codebooks/iq2_xs.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = false;
#define Q_F16_SCALE 8.0
const uint Q(BLOCK_BYTES) = 74;
const uint Q(BLOCK_UNITS) = 8;

#define CODEBOOK IQ2_XS_CODEBOOK
#define ENTRY uvec2
#define EXPAND iq2_entry
#include "quant/codebook_table.glsl"

struct Q(Unit) {
    uint factor, scales;
    Piece8 codes;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint SCALES = 66;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(block), load_u8(advance(block, SCALES + part)), fetch8(advance(block, 2 + 8 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint codes = words(bytes.codes)[run];
    uvec4 sizes = uvec4(Q(table)[codes & 0x1ff], Q(table)[(codes >> 16) & 0x1ff]);
    uvec4 q = with_signs(sizes, even_signs(codes >> 9), even_signs(codes >> 25));
    return Run(q, from_f16(bytes.factor) * 0.125 * odd_scale(bytes.scales >> (4 * run)), 0.0);
}
