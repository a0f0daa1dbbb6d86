// 256 elements in 144 bytes: the head, then 32 bytes for each 64 elements, low nibbles first.
// A unit is 16 of those bytes, so that a subgroup's loads are neighbours.
#include "quant/k_scales.glsl"

const uint Q(RUNS) = 2;
const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 144;
const uint Q(BLOCK_UNITS) = 8;

struct Q(Unit) {
    Piece16 head, nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    return Q(Unit)(fetch16(block, Q_ALIGN), fetch16(advance(block, 16 + 16 * (unit % Q(BLOCK_UNITS))), Q_ALIGN));
}

uint Q(run_index)(uint unit, uint run) { return 4 * (unit / 2) + 2 * run + unit % 2; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    vec2 affine = k_scale_and_bias(words(bytes.head), unit / 2 % 4, run);
    return Run((words(bytes.nibbles) >> (4 * run)) & 0x0f0f0f0fu, affine.x, affine.y);
}
