// dst = src, repeated along every dimension.
#include "movement/chunk.glsl"

uvec4 chunk_for(uvec4 at) { return load_chunk(chunk_at(src, src_strides, at % src_shape)); }

#include "movement/move.glsl"

void main() {
    Share share = my_share();
    move(share, share.row, true);
}
