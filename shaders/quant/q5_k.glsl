// 256 elements in 176 bytes: the head, 32 bytes whose bit i is the fifth bit of the i-th 32 elements, then nibbles
// as in Q4_K. A unit is 16 bytes of nibbles.
#include "quant/k_scales.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 176;
const uint Q(BLOCK_UNITS) = 8;

struct Q(Unit) {
    Piece16 head, top_bits, nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint TOP_BITS = 16, NIBBLES = 48;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    return Q(Unit)(fetch16(block, Q_ALIGN), fetch16(advance(block, TOP_BITS + 16 * (unit % 2)), Q_ALIGN),
                   fetch16(advance(block, NIBBLES + 16 * (unit % Q(BLOCK_UNITS))), Q_ALIGN));
}

uint Q(run_index)(uint unit, uint run) { return 4 * (unit / 2) + 2 * run + unit % 2; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint pair = unit / 2 % 4;
    vec2 affine = k_scale_and_bias(words(bytes.head), pair, run);
    uvec4 tops = ((words(bytes.top_bits) >> (2 * pair)) << (4 - run)) & 0x10101010u;
    return Run(((words(bytes.nibbles) >> (4 * run)) & 0x0f0f0f0fu) | tops, affine.x, affine.y);
}
