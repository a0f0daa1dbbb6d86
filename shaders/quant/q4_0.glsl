// 32 elements in 18 bytes: an f16 scale, then 16 bytes whose low nibbles come first. Values are offset by 8.

const uint Q(RUNS) = 2;
const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 18;

struct Q(Unit) {
    uint scale;
    Piece16 nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    return Q(Unit)(load_u16(block), fetch16(advance(block, 2), 2));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    float scale = from_f16(bytes.scale);
    return nibble_run(words(bytes.nibbles), run == 1, scale, -8.0 * scale);
}
