// 256 elements in 66 bytes: bit pairs as in Q2_K, then an f16 scale. Values are offset by 1.

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 66;
const uint Q(BLOCK_UNITS) = 4;

struct Q(Unit) {
    Piece16 pairs;
    uint scale;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint SCALE = 64;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch16(advance(block, 16 * part), 2), load_u16(advance(block, SCALE)));
}

uint Q(run_index)(uint unit, uint run) { return 8 * (unit / 2) + 2 * run + unit % 2; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    float scale = from_f16(bytes.scale);
    return Run((words(bytes.pairs) >> (2 * run)) & 0x03030303u, scale, -scale);
}
