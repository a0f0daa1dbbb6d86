// 32 elements in 34 bytes: an f16 scale, then signed bytes.
#include "quant/block.glsl"

const bool Q(HAS_BIAS) = false;
const uint Q(BLOCK_BYTES) = 34, Q(SCALE_BYTES) = 2;

struct Q(Unit) {
    Block block;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    return Q(Unit)(fetch_block(advance(row, unit, Q(BLOCK_BYTES)), Q(BLOCK_BYTES), Q(SCALE_BYTES)));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    Fields block = fields(bytes.block, Q(SCALE_BYTES));
    return Run(run == 0 ? block.first : block.second, from_f16(block.head), 0.0);
}
