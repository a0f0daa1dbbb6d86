// 32 elements in 24 bytes: an f16 scale and bias, a word of fifth bits, then 16 bytes whose low nibbles come first.
#include "quant/five_bits.glsl"
#include "quant/piece8.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 24;

struct Q(Unit) {
    Piece8 head;
    Piece16 nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint ALIGNMENT = FIELD_ALIGNMENT(Q(BLOCK_BYTES), 0);
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    return Q(Unit)(fetch8(block, ALIGNMENT), fetch16(advance(block, 8), ALIGNMENT));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uvec2 head = words(bytes.head);
    vec2 affine = unpackHalf2x16(head.x);
    return Run(five_bit_run(words(bytes.nibbles), head.y, run), affine.x, affine.y);
}
