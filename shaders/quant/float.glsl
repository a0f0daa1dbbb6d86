// Rows of f32, f16, bf16 or f8 under the decoders' interface. A unit is one run.
#define Q_IS_FLOAT

const bool Q(HAS_BIAS) = false;
const uint Q(BYTES) = Q_TYPE == TYPE_F32 ? 4 : Q_TYPE == TYPE_F8_E4M3 ? 1 : 2;

struct Q(Unit) {
    Piece16 piece[Q(BYTES)];
};

// The last unit of a ragged row, element by element: what follows the row may be a NaN, or past the buffer.
uvec4 Q(fetch_tail)(Addr start, uint first_byte, uint end_byte) {
    uvec4 bits = uvec4(0);
    [[unroll]] for (uint byte = 0; byte < 16; byte += Q(BYTES)) {
        if (first_byte + byte < end_byte) {
            Addr p = advance(start, first_byte + byte);
            bits[byte / 4] |= (Q(BYTES) == 4 ? load_u32(p) : Q(BYTES) == 2 ? load_u16(p) : load_u8(p)) << (8 * (byte % 4));
        }
    }
    return bits;
}

Q(Unit) Q(fetch)(Addr row, uint unit, uint len) {
    Addr start = advance(row, unit, RUN * Q(BYTES));
    uint left = len - min(len, unit * RUN);
    Q(Unit) bytes;
#ifndef WHOLE_UNITS
    if (left < RUN) {
        [[unroll]] for (uint i = 0; i < Q(BYTES); i++) {
            bytes.piece[i] = Piece16(Q(fetch_tail)(start, 16 * i, left * Q(BYTES)), uvec4(0), 0);
        }
        return bytes;
    }
#endif
    [[unroll]] for (uint i = 0; i < Q(BYTES); i++) bytes.piece[i] = fetch16(advance(start, 16 * i), Q_ALIGN);
    return bytes;
}

uint Q(run_index)(uint unit, uint run) { return unit; }

Floats Q(floats)(Q(Unit) bytes, uint unit, uint run) {
    Floats values;
    [[unroll]] for (uint i = 0; i < RUN / 4; i++) {
#if Q_TYPE == TYPE_F32
        values.quad[i] = uintBitsToFloat(words(bytes.piece[i]));
#elif Q_TYPE == TYPE_F8_E4M3
        uint bits = words(bytes.piece[0])[i];
        [[unroll]] for (uint j = 0; j < 4; j++) values.quad[i][j] = from_f8_e4m3(byte_of(bits, j));
#else
        uvec4 bits = words(bytes.piece[i / 2]);
        uvec2 pairs = i % 2 == 0 ? bits.xy : bits.zw;
#if Q_TYPE == TYPE_F16
        values.quad[i] = vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
#else
        values.quad[i] = uintBitsToFloat(uvec4(pairs << 16, pairs & 0xffff0000u).xzyw);
#endif
#endif
    }
    return values;
}
