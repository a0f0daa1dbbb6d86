// 256 elements in 98 bytes: an f16 factor, an entry number for each 4 elements, then for each 32 four 7-bit sets of
// signs and a nibble of scale.
#include "quant/codebook.glsl"
#include "quant/codebooks/iq3_xxs.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = false;
#define Q_F16_SCALE 4.0
const uint Q(BLOCK_BYTES) = 98;
const uint Q(BLOCK_UNITS) = 8;

#define CODEBOOK IQ3_XXS_CODEBOOK
#define ENTRY uint
#define EXPAND iq3_xxs_entry
#include "quant/codebook_table.glsl"

struct Q(Unit) {
    Piece2 factor;
    Piece8 entries;
    Piece4 signs;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint SIGNS = 66;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch2(block), fetch8(advance(block, 2 + 8 * part), 2),
                   fetch4(advance(block, SIGNS + 4 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint entries = words(bytes.entries)[run], signs = word(bytes.signs);
    uvec4 sizes;
    [[unroll]] for (uint i = 0; i < 4; i++) sizes[i] = Q(table)[byte_of(entries, i)];
    uvec4 q = with_signs(sizes, even_signs(signs >> (14 * run)), even_signs(signs >> (14 * run + 7)));
    return Run(q, from_f16(word(bytes.factor)) * 0.25 * odd_scale(signs >> 28), 0.0);
}
