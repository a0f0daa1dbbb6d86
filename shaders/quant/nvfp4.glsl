// 64 elements in 36 bytes: a scale for each 16 elements, then 8 bytes for each 16, low nibbles first.
#include "quant/fp4_values.glsl"

const bool Q(HAS_BIAS) = true;
const uint Q(BLOCK_BYTES) = 36;
const uint Q(BLOCK_UNITS) = 2;

struct Q(Unit) {
    uint scales;
    Piece16 nibbles;
};

Q(Unit) Q(fetch)(Addr row, uint unit) {
    const uint NIBBLES = 4;
    const uint ALIGNMENT = FIELD_ALIGNMENT(Q(BLOCK_BYTES), 0);
    Addr block = advance(row, unit / Q(BLOCK_UNITS), Q(BLOCK_BYTES));
    uint part = unit % Q(BLOCK_UNITS);
    return Q(Unit)(load_u16(advance(block, 2 * part)), fetch16(advance(block, NIBBLES + 16 * part), ALIGNMENT));
}

uint Q(run_index)(uint unit, uint run) { return 2 * unit + run; }

Run Q(decode)(Q(Unit) bytes, uint unit, uint run) {
    uvec4 nibbles = words(bytes.nibbles);
    float scale = nvfp4_scale(byte_of(bytes.scales, run));
    return Run(fp4_bytes(run == 0 ? nibbles.xyxy : nibbles.zwzw, uvec4(0, 0, 4, 4)), scale, -FP4_OFFSET * scale);
}
