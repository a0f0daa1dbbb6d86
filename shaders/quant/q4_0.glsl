// 32 elements in 18 bytes: an f16 scale, then 16 bytes whose low nibbles come first. Values are offset by 8.
#include "quant/block.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 18, Q(SCALE_BYTES) = 2;

struct Q(Unit) {
    Block block;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    return Q(Unit)(fetch_block(advance(row, unit, Q(BLOCK_BYTES)), Q(BLOCK_BYTES), Q(SCALE_BYTES)));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

#define Q_NIBBLES
Run Q(raw)(Q(Unit) bytes, uint unit, uint run) {
    Fields block = fields(bytes.block, Q(SCALE_BYTES));
    float scale = from_f16(block.head);
    return Run(block.first, scale, -8.0 * scale);
}
