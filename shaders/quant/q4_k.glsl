// 256 elements in 144 bytes: the head, then 32 bytes for each 64 elements, low nibbles first.
// A unit is 16 of those bytes, or all 32 for a kernel that has the registers and asks for LONG_UNITS.
#include "quant/k_scales.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 144;
const uint Q(PIECES) = Q(RUNS) / 2, Q(BLOCK_UNITS) = 8 / Q(PIECES);

struct Q(Unit) {
    Piece16 head, nibbles[Q(PIECES)];
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    Addr first = advance(block, 16 * Q(PIECES) * (unit % Q(BLOCK_UNITS)));
    Q(Unit) bytes;
    bytes.head = fetch16(block, Q_ALIGN);
    [[unroll]] for (uint i = 0; i < Q(PIECES); i++) bytes.nibbles[i] = fetch16(advance(first, 16 + 16 * i), Q_ALIGN);
    return bytes;
}

uint Q(run_index)(uint unit, uint run) { return Q(PIECES) == 2 ? 4 * unit + run : 4 * (unit / 2) + 2 * run + unit % 2; }

#define Q_NIBBLES
Run Q(raw)(Q(Unit) bytes, uint unit, uint run) {
    vec2 affine = k_scale_and_bias(words(bytes.head), unit * Q(PIECES) / 2 % 4, run / Q(PIECES));
    return Run(words(bytes.nibbles[run % Q(PIECES)]), affine.x, affine.y);
}
