// 32 elements in 22 bytes: an f16 scale, a word of fifth bits, then 16 bytes whose low nibbles come first.
// Values are offset by 16.
#include "quant/block.glsl"
#include "quant/five_bits.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 22, Q(SCALE_BYTES) = 2;

struct Q(Unit) {
    Block block;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    return Q(Unit)(fetch_block(advance(row, unit, Q(BLOCK_BYTES)), Q(BLOCK_BYTES), Q(SCALE_BYTES)));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    Fields block = fields(bytes.block, Q(SCALE_BYTES));
    float scale = from_f16(block.head);
    return Run(five_bit_run(uvec4(block.first.yzw, block.second.x), block.first.x, run), scale, -16.0 * scale);
}
