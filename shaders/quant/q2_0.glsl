// 64 elements in 18 bytes: an f16 scale, then bit pairs in order. Values are offset by 1.
#include "quant/block.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 18, Q(SCALE_BYTES) = 2;

struct Q(Unit) {
    Block block;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    return Q(Unit)(fetch_block(advance(row, unit, Q(BLOCK_BYTES)), Q(BLOCK_BYTES), Q(SCALE_BYTES)));
}

uint Q(run_index)(uint unit, uint run) { return 4 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    Fields block = fields(bytes.block, Q(SCALE_BYTES));
    // Each product lays a copy beside the original: first the nibbles of a byte move apart, then their pairs.
    uvec4 quads = (uvec4(block.first[run]) >> uvec4(0, 8, 16, 24)) & 0xffu;
    uvec4 q = (((quads * 0x1001u) & 0x000f000fu) * 0x41u) & 0x03030303u;
    float scale = from_f16(block.head);
    return Run(q, scale, -scale);
}
