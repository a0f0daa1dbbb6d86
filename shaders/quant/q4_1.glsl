// 32 elements in 20 bytes: an f16 scale and bias, then 16 bytes whose low nibbles come first.

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 20;

struct Q(Unit) {
    Piece4 affine;
    Piece16 nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint ALIGNMENT = FIELD_ALIGNMENT(Q(BLOCK_BYTES), 0);
    Addr block = advance(row, unit, Q(BLOCK_BYTES));
    return Q(Unit)(fetch4(block, ALIGNMENT), fetch16(advance(block, 4), ALIGNMENT));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

#define Q_NIBBLES
Run Q(raw)(Q(Unit) bytes, uint unit, uint run) {
    vec2 affine = unpackHalf2x16(word(bytes.affine));
    return Run(words(bytes.nibbles), affine.x, affine.y);
}
