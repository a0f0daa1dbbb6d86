// 256 elements in 144 bytes: the head, then 32 bytes for each 64 elements, low nibbles first.
// A unit is 32 of those bytes.
#include "quant/k_scales.glsl"

const uint Q(RUNS) = 4;
const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 144;
const uint Q(BLOCK_UNITS) = 4;

struct Q(Unit) {
    Piece16 head, nibbles[2];
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    Addr nibbles = advance(advance(block, 32 * (unit % Q(BLOCK_UNITS))), 16);
    return Q(Unit)(fetch16(block, Q_ALIGN), Piece16[](fetch16(nibbles, Q_ALIGN), fetch16(advance(nibbles, 16), Q_ALIGN)));
}

uint Q(run_index)(uint unit, uint run) { return 4 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    vec2 affine = k_scale_and_bias(words(bytes.head), unit % Q(BLOCK_UNITS), run / 2);
    return nibble_run(words(bytes.nibbles[run % 2]), run >= 2, affine.x, affine.y);
}
