// 32 elements in 17 bytes: a scale, then 16 bytes whose low nibbles come first.
#include "quant/block.glsl"
#include "quant/fp4_values.glsl"

const bool Q(HAS_BIAS) = true;
// No scale fits every exponent. This one fits blocks whose amax is between 3e-9 and 200.
#define Q_F16_SCALE 256.0
const uint Q(BLOCK_BYTES) = 17, Q(SCALE_BYTES) = 1;

struct Q(Unit) {
    Block block;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    return Q(Unit)(fetch_block(advance(row, unit, Q(BLOCK_BYTES)), Q(BLOCK_BYTES), Q(SCALE_BYTES)));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    Fields block = fields(bytes.block, Q(SCALE_BYTES));
    float scale = mxfp4_scale(byte_of(block.head, 0));
    return Run(fp4_bytes(block.first, uvec4(4 * run)), scale, -FP4_OFFSET * scale);
}
