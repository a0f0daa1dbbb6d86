// Eight bytes of a block, in the manner of quant/fetch.glsl.
#ifndef PIECE8_GLSL
#define PIECE8_GLSL

struct Piece8 {
    uvec3 around;
    uint skew;
};

Piece8 fetch8(Addr p, uint alignment) {
    if (alignment >= 8) return Piece8(uvec3(load_u32x2(p), 0), 0);
    if (alignment >= 4) return Piece8(uvec3(load_u32(p), load_u32(advance(p, 4)), 0), 0);
    Addr base = align_down(p, 4);
    uvec3 around = uvec3(load_u32(base), load_u32(advance(base, 4)), load_u32(advance(base, 8)));
    return Piece8(around, low_bits(p) & 3);
}

uvec2 words(Piece8 piece) {
    uvec3 around = piece.around;
    return uvec2(funnel(around.x, around.y, piece.skew), funnel(around.y, around.z, piece.skew));
}

#endif
