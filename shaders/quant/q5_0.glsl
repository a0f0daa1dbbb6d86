// 32 elements in 22 bytes: an f16 scale, a word of fifth bits, then 16 bytes whose low nibbles come first.
// Values are offset by 16.
#include "quant/five_bits.glsl"

const uint Q(RUNS) = 2;
const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 22;

// The six aligned words that hold the block, which starts `skew` bytes into them.
struct Q(Unit) {
    uvec2 head;
    uvec4 tail;
    uint skew;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    Addr base = align_down(block, 4);
    uvec2 head = uvec2(load_u32(base), load_u32(advance(base, 4)));
    return Q(Unit)(head, words(fetch16(advance(base, 8), 4)), low_bits(block) & 2);
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    bool aligned = bytes.skew != 0;
    uint top_bits = aligned ? bytes.head.y : funnel(bytes.head.x, bytes.head.y, 2);
    uvec4 nibbles = aligned ? bytes.tail : (uvec4(bytes.head.y, bytes.tail.xyz) >> 16) | (bytes.tail << 16);
    float scale = from_f16(bytes.head.x >> (8 * bytes.skew));
    return Run(five_bit_run(nibbles, top_bits, run), scale, -16.0 * scale);
}
