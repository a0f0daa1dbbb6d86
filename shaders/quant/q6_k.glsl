// 256 elements in 210 bytes: 128 bytes of low nibbles, 64 of high bit pairs, a signed scale for each 16 elements, and
// an f16 factor. Values are offset by 32. In each half of a block, a byte of bit pairs serves four elements 32 apart,
// so a unit is four runs 32 apart.

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 210;
const uint Q(BLOCK_UNITS) = 4;

struct Q(Unit) {
    Piece16 nibbles[2], pairs;
    // The word around the first of the half's eight scales, and the next two.
    uvec3 scales;
    uint skew, factor;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint PAIRS = 128, SCALES = 192, FACTOR = 208;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint side = unit / 2 % 2, column = 16 * (unit % 2);
    Addr nibbles = advance(block, 64 * side + column);
    Addr scales = align_down(advance(block, SCALES + 8 * side), 4);
    return Q(Unit)(Piece16[](fetch16(nibbles, 2), fetch16(advance(nibbles, 32), 2)),
                   fetch16(advance(block, PAIRS + 32 * side + column), 2),
                   uvec3(load_u32(scales), load_u32(advance(scales, 4)), load_u32(advance(scales, 8))),
                   (low_bits(block) & 2) + unit % 2, fetch2(advance(block, FACTOR)).word);
}

uint Q(run_index)(uint unit, uint run) { return 8 * (unit / 2) + 2 * run + unit % 2; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uvec4 low = (words(bytes.nibbles[run % 2]) >> (4 * (run / 2))) & 0x0f0f0f0fu;
    uvec4 pairs = words(bytes.pairs);
    uvec4 high = (run < 2 ? pairs << (4 - 2 * run) : pairs >> (2 * run - 4)) & 0x30303030u;
    uint scales = funnel(bytes.scales[run / 2], bytes.scales[run / 2 + 1], bytes.skew);
    float factor = from_f16(word(Piece2(bytes.factor, bytes.skew & 2)));
    float scale = factor * float(bitfieldExtract(int(scales), 16 * int(run % 2), 8));
    return Run(low | high, scale, -32.0 * scale);
}
