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

struct Piece4 {
    uint low, high, skew;
};

Piece4 fetch4(Addr p, uint alignment) {
    if (alignment >= 4) return Piece4(load_u32(p), 0, 0);
    Addr base = align_down(p, 4);
    return Piece4(load_u32(base), load_u32(advance(base, 4)), low_bits(p) & 3);
}

uint word(Piece4 piece) { return funnel(piece.low, piece.high, piece.skew); }

// The aligned words around up to 34 bytes, which start `skew` bytes into them. Those that no load fills cost nothing.
struct Block {
    uvec4 low, middle, high;
    uint skew;
};

// The first `len` of 16 bytes, or as many more as fill the last load.
uvec4 fetch_some(Addr p, int len) {
#if FETCH_WIDTH == 16
    return len > 0 ? load_u32x4(p) : uvec4(0);
#elif FETCH_WIDTH == 8
    return uvec4(len > 0 ? load_u32x2(p) : uvec2(0), len > 8 ? load_u32x2(advance(p, 8)) : uvec2(0));
#else
    return uvec4(len > 0 ? load_u32(p) : 0, len > 4 ? load_u32(advance(p, 4)) : 0,
                 len > 8 ? load_u32(advance(p, 8)) : 0, len > 12 ? load_u32(advance(p, 12)) : 0);
#endif
}

Block fetch_block(Addr p, uint size, uint alignment) {
    Addr base = align_down(p, FETCH_WIDTH);
    int len = int(size + FETCH_WIDTH - alignment);
    return Block(fetch_some(base, len), fetch_some(advance(base, 16), len - 16), fetch_some(advance(base, 32), len - 32),
                 low_bits(p) & (FETCH_WIDTH - alignment));
}

// Drops the whole words of the skew.
// It has no loop and no variable index: with those, NVIDIA's compiler stops unrolling the loops around a decoder.
Block from_first_word(Block b) {
    if (FETCH_WIDTH >= 16 && (b.skew & 8) != 0) {
        b = Block(uvec4(b.low.zw, b.middle.xy), uvec4(b.middle.zw, b.high.xy), b.high.zwzw, b.skew);
    }
    if (FETCH_WIDTH >= 8 && (b.skew & 4) != 0) {
        b = Block(uvec4(b.low.yzw, b.middle.x), uvec4(b.middle.yzw, b.high.x), b.high.yyyy, b.skew);
    }
    return Block(b.low, b.middle, b.high, b.skew & 3);
}

struct Piece16 {
    uvec4 low, high;
    uint skew;
};

Piece16 fetch16(Addr p, uint alignment) {
    if (alignment >= 16) return Piece16(load_u32x4(p), uvec4(0), 0);
    if (alignment >= 8) return Piece16(uvec4(load_u32x2(p), load_u32x2(advance(p, 8))), uvec4(0), 0);
    Block around = fetch_block(p, 16, alignment);
    return Piece16(around.low, around.middle, around.skew);
}

uvec4 words(Piece16 piece) {
    Block around = from_first_word(Block(piece.low, piece.high, uvec4(0), piece.skew));
    return funnels(around.low, around.middle.x, around.skew);
}
