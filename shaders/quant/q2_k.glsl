// 256 elements in 84 bytes: for each 16 elements a nibble of scale and one of minimum, 64 bytes of bit pairs, and f16
// factors for scales and minima. A byte serves four elements 32 apart, so a unit is four runs 32 apart.
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 84;
const uint Q(BLOCK_UNITS) = 4;

struct Q(Unit) {
    Piece8 scales;
    Piece16 pairs;
    Piece4 factors;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint PAIRS = 16, FACTORS = 80;
    const uint ALIGNMENT = FIELD_ALIGNMENT(Q(BLOCK_BYTES), 0);
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch8(advance(block, 8 * (part / 2)), ALIGNMENT),
                   fetch16(advance(block, PAIRS + 16 * part), ALIGNMENT), fetch4(advance(block, FACTORS), ALIGNMENT));
}

uint Q(run_index)(uint unit, uint run) { return 8 * (unit / 2) + 2 * run + unit % 2; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint both = words(bytes.scales)[run / 2] >> (8 * (unit % 2)) >> (16 * (run % 2));
    vec2 factors = unpackHalf2x16(word(bytes.factors));
    uvec4 q = (words(bytes.pairs) >> (2 * run)) & 0x03030303u;
    return Run(q, factors.x * float(both & 0xf), -factors.y * float((both >> 4) & 0xf));
}
