// 256 elements in 66 bytes: an f16 factor, then for each 32 elements four entry numbers, four 7-bit sets of signs and
// a nibble of scale.
#include "quant/codebook.glsl"
#include "quant/codebooks/iq2_xxs.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = false;
#define Q_F16_SCALE 8.0
const uint Q(BLOCK_BYTES) = 66;
const uint Q(BLOCK_UNITS) = 8;

#define CODEBOOK IQ2_XXS_CODEBOOK
#define ENTRY uvec2
#define EXPAND iq2_entry
#include "quant/codebook_table.glsl"

struct Q(Unit) {
    uint factor;
    Piece8 codes;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(block), fetch8(advance(block, 2 + 8 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uvec2 codes = words(bytes.codes);
    uvec4 sizes = uvec4(Q(table)[byte_of(codes.x, 2 * run)], Q(table)[byte_of(codes.x, 2 * run + 1)]);
    uvec4 q = with_signs(sizes, even_signs(codes.y >> (14 * run)), even_signs(codes.y >> (14 * run + 7)));
    return Run(q, from_f16(bytes.factor) * 0.125 * odd_scale(codes.y >> 28), 0.0);
}
