// 256 elements in 136 bytes: an f16 factor, eight 6-bit scales offset by 32 (2 bytes of top pairs, 4 of nibbles),
// then codes as in IQ4_NL.
#include "quant/iq4_table.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = false;
const uint Q(BLOCK_BYTES) = 136;
const uint Q(BLOCK_UNITS) = 8;

struct Q(Unit) {
    Piece8 head;
    Piece16 nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint ALIGNMENT = FIELD_ALIGNMENT(Q(BLOCK_BYTES), 0);
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch8(block, ALIGNMENT), fetch16(advance(block, 8 + 16 * part), ALIGNMENT));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uvec2 head = words(bytes.head);
    uint part = unit % Q(BLOCK_UNITS);
    uint scale = ((head.y >> (4 * part)) & 0xf) | ((head.x >> (12 + 2 * part)) & 0x30);
    return Run(Q(look_up)(words(bytes.nibbles), run), from_f16(head.x) * (float(scale) - 32.0), 0.0);
}
