// 32 elements in 18 bytes: an f16 scale, then 16 bytes of codes, low nibbles first.
#include "quant/block.glsl"
#include "quant/iq4_table.glsl"

const bool Q(HAS_BIAS) = false;
const uint Q(BLOCK_BYTES) = 18, Q(SCALE_BYTES) = 2;

struct Q(Unit) {
    Block block;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    return Q(Unit)(fetch_block(advance(row, unit, Q(BLOCK_BYTES)), Q(BLOCK_BYTES), Q(SCALE_BYTES)));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    Fields block = fields(bytes.block, Q(SCALE_BYTES));
    return Run(Q(look_up)(block.first, run), from_f16(block.head), 0.0);
}
