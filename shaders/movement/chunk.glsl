// A chunk is CHUNK_LEN neighbouring elements, moved with one load of SRC_BYTES and one store of DST_BYTES.
#ifndef CHUNK_GLSL
#define CHUNK_GLSL
#include "movement/convert.glsl"

Addr chunk_at(Addr start, uvec4 strides, uvec4 at) {
    return element_of(Tensor(start, uvec4(0), strides, TYPE_I8), at);
}

uvec4 load_chunk(Addr p) { return load_bytes(p, SRC_BYTES); }
void store_chunk(Addr p, uvec4 bits) { store_bytes(p, DST_BYTES, bits); }

uvec4 converted(uvec4 bits) {
#if SRC_TYPE == DST_TYPE
    return bits;
#else
    return pack_quad(DST_TYPE, unpack_quad(SRC_TYPE, bits));
#endif
}

#endif
