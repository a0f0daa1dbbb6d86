// 32 elements in 17 bytes: a scale, then 16 bytes whose low nibbles come first.
#include "quant/fp4_values.glsl"

const uint Q(RUNS) = 2;
const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 17;

struct Q(Unit) {
    uint scale;
    Piece16 nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    return Q(Unit)(load_u8(block), fetch16(advance(block, 1), 1));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    float scale = mxfp4_scale(bytes.scale);
    return Run(fp4_bytes(words(bytes.nibbles), uvec4(4 * run)), scale, -FP4_OFFSET * scale);
}
