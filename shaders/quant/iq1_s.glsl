// 256 elements in 50 bytes: an f16 factor, for each 8 elements the low byte of an entry number, then for each 32 the
// numbers' top three bits, three bits of scale, and whether to move every value down or up by an eighth.
#include "quant/iq1_table.glsl"

const bool Q(HAS_BIAS) = true;
#define Q_F16_SCALE 8.0
const uint Q(BLOCK_BYTES) = 50;
const uint Q(BLOCK_UNITS) = 8;

struct Q(Unit) {
    uint factor, rest;
    Piece4 entries;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint REST = 34;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(block), load_u16(advance(block, REST + 2 * part)), fetch4(advance(block, 2 + 4 * part), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint entries = word(bytes.entries);
    uvec4 q = uvec4(Q(levels)(byte_of(entries, 2 * run), bytes.rest >> (6 * run)),
                    Q(levels)(byte_of(entries, 2 * run + 1), bytes.rest >> (6 * run + 3)));
    float scale = from_f16(bytes.factor) * odd_scale((bytes.rest >> 12) & 7);
    return Run(q, scale, scale * (bytes.rest >= 0x8000 ? -1.125 : -0.875));
}
