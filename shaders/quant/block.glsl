// A whole block of 17 to 34 bytes, in the manner of quant/fetch.glsl. Its fields share their loads, which cost more
// than the shifts that take them apart.
#ifndef BLOCK_GLSL
#define BLOCK_GLSL

// The aligned words around a block, which starts `skew` bytes into them. Those that no load fills cost nothing.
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

// A block as its head, which is as many bytes as its alignment, and the words that follow.
struct Fields {
    uint head;
    uvec4 first, second;
};

// It has no loop and no variable index: with those, NVIDIA's compiler stops unrolling the loops around a decoder.
Fields fields(Block b, uint alignment) {
    if (FETCH_WIDTH >= 16 && (b.skew & 8) != 0) {
        b = Block(uvec4(b.low.zw, b.middle.xy), uvec4(b.middle.zw, b.high.xy), b.high.zwzw, b.skew);
    }
    if (FETCH_WIDTH >= 8 && (b.skew & 4) != 0) {
        b = Block(uvec4(b.low.yzw, b.middle.x), uvec4(b.middle.yzw, b.high.x), b.high.yyyy, b.skew);
    }
    uint skew = b.skew & 3, body = skew + alignment;
    return Fields(b.low.x >> (8 * skew), funnels(b.low, b.middle.x, body), funnels(b.middle, b.high.x, body));
}

#endif
