// 32 elements in 34 bytes: an f16 scale, then signed bytes.

const uint Q(RUNS) = 2;
const bool Q(HAS_BIAS) = false;
const uint Q(BLOCK_BYTES) = 34;

struct Q(Unit) {
    uint scale;
    Piece16 q[2];
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    return Q(Unit)(load_u16(block), Piece16[](fetch16(advance(block, 2), 2), fetch16(advance(block, 18), 2)));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) { return Run(words(bytes.q[run]), from_f16(bytes.scale), 0.0); }
