// 256 elements in 110 bytes: 32 bytes whose bit i is the third bit of the i-th 32 elements, bit pairs as in Q2_K,
// sixteen 6-bit scales offset by 32 (8 bytes of nibbles, 4 of top pairs), and an f16 factor. Values are offset by 4.

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 110;
const uint Q(BLOCK_UNITS) = 4;

struct Q(Unit) {
    Piece16 top_bits, pairs, tail;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint PAIRS = 32, TAIL = 96;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch16(advance(block, 16 * (part % 2)), 2), fetch16(advance(block, PAIRS + 16 * part), 2),
                   fetch16(advance(block, TAIL), 2));
}

uint Q(run_index)(uint unit, uint run) { return 8 * (unit / 2) + 2 * run + unit % 2; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uint side_shift = 4 * (unit / 2 % 2);
    uvec4 tops = words(bytes.top_bits) >> side_shift;
    tops = (run < 2 ? tops << (2 - run) : tops >> (run - 2)) & 0x04040404u;
    uvec4 tail = words(bytes.tail);
    uvec3 mine = tail.xyz >> (side_shift + 8 * (unit % 2));
    uint scales = (mine[run / 2] & 0x000f000fu) | ((mine.z << (4 - 2 * (run / 2))) & 0x00300030u);
    float scale = from_f16(tail.w) * (float(byte_of(scales, 2 * (run % 2))) - 32.0);
    return Run(((words(bytes.pairs) >> (2 * run)) & 0x03030303u) | tops, scale, -4.0 * scale);
}
