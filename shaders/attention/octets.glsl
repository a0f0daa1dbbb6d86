// Eight neighbouring elements of a key or a value. Included once for each, with Q, Q_TYPE and Q_ALIGN as for a decoder,
// and Q_LEN. As there, `fetch_octet` only loads. Elements past the end of a row are zero.

struct Q(Octet) {
#if Q_TYPE == TYPE_F16 || Q_TYPE == TYPE_BF16
    Piece16 bits;
#elif Q_TYPE == TYPE_F32
    Piece16 bits, more;
#elif Q_TYPE == TYPE_Q8_0 || Q_TYPE == TYPE_F8_E4M3
    uvec3 bits;
    uint skew, scale;
#else
    Q(Unit) bits;
#endif
};

Q(Octet) Q(fetch_octet)(Addr row, uint octet) {
#if Q_TYPE == TYPE_F16 || Q_TYPE == TYPE_BF16
    return Q(Octet)(fetch16(advance(row, 16 * octet), Q_ALIGN));
#elif Q_TYPE == TYPE_F32
    return Q(Octet)(fetch16(advance(row, 32 * octet), Q_ALIGN), fetch16(advance(advance(row, 32 * octet), 16), Q_ALIGN));
#elif Q_TYPE == TYPE_Q8_0 || Q_TYPE == TYPE_F8_E4M3
    const uint BLOCK_BYTES = 34;
    Addr block = advance(row, BLOCK_BYTES * (octet / 4));
    Addr start = Q_TYPE == TYPE_Q8_0 ? advance(block, 2 + 8 * (octet % 4)) : advance(row, 8 * octet);
    Addr base = align_down(start, 4);
    uvec3 bits = uvec3(load_u32(base), load_u32(advance(base, 4)), load_u32(advance(base, 8)));
    return Q(Octet)(bits, low_bits(start) & 3, Q_TYPE == TYPE_Q8_0 ? load_u16(block) : 0);
#else
    return Q(Octet)(Q(fetch)(row, octet / (2 * Q(RUNS))));
#endif
}

mat2x4 Q(decode_octet)(Q(Octet) bytes, uint octet) {
#if Q_TYPE == TYPE_F16
    uvec4 bits = words(bytes.bits);
    return mat2x4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y), unpackHalf2x16(bits.z), unpackHalf2x16(bits.w));
#elif Q_TYPE == TYPE_BF16
    vec4 even = uintBitsToFloat(words(bytes.bits) << 16), odd = uintBitsToFloat(words(bytes.bits) & 0xffff0000u);
    return mat2x4(even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w);
#elif Q_TYPE == TYPE_F32
    return mat2x4(uintBitsToFloat(words(bytes.bits)), uintBitsToFloat(words(bytes.more)));
#elif Q_TYPE == TYPE_Q8_0 || Q_TYPE == TYPE_F8_E4M3
    uvec2 bits = uvec2(funnel(bytes.bits.x, bytes.bits.y, bytes.skew), funnel(bytes.bits.y, bytes.bits.z, bytes.skew));
    if (Q_TYPE == TYPE_Q8_0) return mat2x4(signed_bytes(bits.x), signed_bytes(bits.y)) * from_f16(bytes.scale);
    mat2x4 values;
    [[unroll]] for (uint i = 0; i < 8; i++) values[i / 4][i % 4] = from_f8_e4m3(byte_of(bits[i / 4], i % 4));
    return values;
#else
    // The types that come here keep their runs in order.
    uint unit = octet / (2 * Q(RUNS));
    Run mine = Q(decode)(bytes.bits, unit, 0);
    [[unroll]] for (uint run = 1; run < Q(RUNS); run++) {
        Run other = Q(decode)(bytes.bits, unit, run);
        if (octet / 2 % Q(RUNS) == run) mine = other;
    }
    uvec2 bits = octet % 2 == 0 ? mine.q.xy : mine.q.zw;
    return mat2x4(signed_bytes(bits.x), signed_bytes(bits.y)) * mine.scale + mine.bias;
#endif
}

mat2x4 Q(octet_floats)(Q(Octet) bytes, uint octet) {
    mat2x4 values = Q(decode_octet)(bytes, octet);
#if Q_LEN % 8 != 0
    [[unroll]] for (uint i = Q_LEN % 8; i < 8; i++) {
        values[i / 4][i % 4] = octet < Q_LEN / 8 ? values[i / 4][i % 4] : 0.0;
    }
#endif
    return values;
}

uvec4 Q(octet_f16)(Q(Octet) bytes, uint octet) {
#if Q_TYPE == TYPE_F16 && Q_LEN % 8 == 0
    return words(bytes.bits);
#else
    return f16_of(Q(octet_floats)(bytes, octet));
#endif
}

#undef Q
#undef Q_TYPE
#undef Q_ALIGN
#undef Q_LEN
