// 256 elements in 54 bytes, the last two an f16 scale. A byte is a fraction whose base-3 digits are values offset by 1.
// Three pieces of 16 bytes give five runs each, the first two taking turns; four more bytes give the last run.
// A unit is the next four of those runs, which lie in two neighbouring pieces.

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 54;
const uint Q(BLOCK_UNITS) = 4;

struct Q(Unit) {
    Piece16 earlier, later;
    uint scale;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint SCALE = 52;
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(fetch16(advance(block, 16 * (max(part, 1u) - 1)), 2), fetch16(advance(block, 16 * part), 2),
                   load_u16(advance(block, SCALE)));
}

uint Q(run_index)(uint unit, uint run) {
    uint nth = 4 * (unit % Q(BLOCK_UNITS)) + run;
    return 16 * (unit / Q(BLOCK_UNITS)) + (nth < 10 ? 2 * (nth % 5) + nth / 5 : nth);
}

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    const uint POWERS_OF_3 = 0x1b090301u, EVEN_BYTES = 0x00ff00ffu;
    uint part = unit % Q(BLOCK_UNITS), digit = (4 * part + run) % 5;
    uvec4 fractions = run < part ? words(bytes.earlier) : words(bytes.later);
    uvec4 powers = uvec4(digit == 4 ? 81 : byte_of(POWERS_OF_3, digit % 4));
    if (run == 3 && part == 3) {
        fractions = fractions.xxxx;
        powers = uvec4(1, 3, 9, 27);
    }
    uvec4 even = (((fractions & EVEN_BYTES) * powers) & EVEN_BYTES) * 3;
    uvec4 odd = ((((fractions >> 8) & EVEN_BYTES) * powers) & EVEN_BYTES) * 3;
    float scale = from_f16(bytes.scale);
    return Run(((even >> 8) & EVEN_BYTES) | (odd & ~EVEN_BYTES), scale, -scale);
}
