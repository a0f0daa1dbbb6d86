// Loads from blocks, whose fields are seldom aligned to their size.
//
// Each takes `alignment`, a constant power of two that divides the address. A misaligned load reads the aligned words
// around its bytes, and `words` shifts them into place later, so that the load need not be waited for.
// Buffers end with slack for the words past the last block.
// They are not marked read-only: a compiler may move such a load past a barrier, down to its use, which undoes the
// point of fetching early.

// Bytes in each load of a misaligned piece: 4, 8 or 16. Wider loads are fewer, and need more registers and selects.
#ifndef FETCH_WIDTH
#define FETCH_WIDTH 4
#endif

// The alignment of a field `offset` bytes into blocks of `size` bytes, in the rows of the current decoder.
#define FIELD_ALIGNMENT(size, offset) ((Q_ALIGN | (size) | (offset)) & (0u - (Q_ALIGN | (size) | (offset))))

// The word that starts `skew` bytes into `low`, for a skew of up to 4.
uint funnel(uint low, uint high, uint skew) {
#if HAS_INT64
    return uint(packUint2x32(uvec2(low, high)) >> (8 * skew));
#else
    return skew == 0 ? low : skew == 4 ? high : (low >> (8 * skew)) | (high << (32 - 8 * skew));
#endif
}

uvec4 funnels(uvec4 low, uint high, uint skew) {
    return uvec4(funnel(low.x, low.y, skew), funnel(low.y, low.z, skew), funnel(low.z, low.w, skew), funnel(low.w, high, skew));
}

// Two bytes, as the word around them. After a narrower load NVIDIA's compiler waits at once, to pack its result.
struct Piece2 {
    uint word, skew;
};

Piece2 fetch2(Addr p) { return Piece2(load_u32(align_down(p, 4)), low_bits(p) & 2); }

// Whatever follows those bytes lies above them.
uint word(Piece2 piece) { return piece.word >> (8 * piece.skew); }

struct Piece4 {
    uint low, high, skew;
};

Piece4 fetch4(Addr p, uint alignment) {
    if (alignment >= 4) return Piece4(load_u32(p), 0, 0);
    Addr base = align_down(p, 4);
    return Piece4(load_u32(base), load_u32(advance(base, 4)), low_bits(p) & 3);
}

uint word(Piece4 piece) { return funnel(piece.low, piece.high, piece.skew); }

struct Piece16 {
    uvec4 low, high;
    uint skew;
};

// Not built on quant/block.glsl, whose steps are alike. With that longer text NVIDIA's compiler keeps Q6_K's units in
// memory, and its matrix kernel runs at a third of the speed.
Piece16 fetch16(Addr p, uint alignment) {
    if (alignment >= 16) return Piece16(load_u32x4(p), uvec4(0), 0);
    if (alignment >= 8) return Piece16(uvec4(load_u32x2(p), load_u32x2(advance(p, 8))), uvec4(0), 0);
    uint skew = low_bits(p) & (FETCH_WIDTH - 1) & ~(alignment - 1);
    Addr base = align_down(p, FETCH_WIDTH);
#if FETCH_WIDTH == 16
    return Piece16(load_u32x4(base), load_u32x4(advance(base, 16)), skew);
#elif FETCH_WIDTH == 8
    uvec4 low = uvec4(load_u32x2(base), load_u32x2(advance(base, 8)));
    return Piece16(low, uvec4(load_u32x2(advance(base, 16)), 0, 0), skew);
#else
    uvec4 low = uvec4(load_u32(base), load_u32(advance(base, 4)), load_u32(advance(base, 8)),
                      load_u32(advance(base, 12)));
    return Piece16(low, uvec4(alignment >= 4 ? 0 : load_u32(advance(base, 16)), 0, 0, 0), skew);
#endif
}

uvec4 words(Piece16 piece) {
    uvec4 low = piece.low;
    uvec2 high = piece.high.xy;
    if (FETCH_WIDTH >= 16 && (piece.skew & 8) != 0) {
        low = uvec4(low.zw, high);
        high = piece.high.zw;
    }
    if (FETCH_WIDTH >= 8 && (piece.skew & 4) != 0) {
        low = uvec4(low.yzw, high.x);
        high.x = high.y;
    }
    return funnels(low, high.x, piece.skew & 3);
}
