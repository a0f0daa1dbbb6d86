// 128 elements in 18 bytes: an f16 scale, then a bit for each element, set for +1 and clear for -1.
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 18;
const uint Q(BLOCK_UNITS) = 2;

struct Q(Unit) {
    uint scale;
    Piece8 bits;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(block), fetch8(advance(block, 2 + 8 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 4 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint bits = words(bytes.bits)[run / 2] >> (16 * (run % 2));
    uvec4 q = uvec4(spread_bits(bits), spread_bits(bits >> 4), spread_bits(bits >> 8), spread_bits(bits >> 12));
    float scale = from_f16(bytes.scale);
    return Run(q, 2.0 * scale, -scale);
}
