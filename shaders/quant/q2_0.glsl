// 64 elements in 18 bytes: an f16 scale, then bit pairs in order. Values are offset by 1.

const uint Q(RUNS) = 4;
const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 18;

struct Q(Unit) {
    uint scale;
    Piece16 pairs;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    return Q(Unit)(load_u16(block), fetch16(advance(block, 2), 2));
}

uint Q(run_index)(uint unit, uint run) { return 4 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    // Each product lays a copy beside the original: first the nibbles of a byte move apart, then their pairs.
    uvec4 quads = (uvec4(words(bytes.pairs)[run]) >> uvec4(0, 8, 16, 24)) & 0xffu;
    uvec4 q = (((quads * 0x1001u) & 0x000f000fu) * 0x41u) & 0x03030303u;
    float scale = from_f16(bytes.scale);
    return Run(q, scale, -scale);
}
