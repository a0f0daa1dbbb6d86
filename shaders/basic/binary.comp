// dst = a OPERATOR b, with b repeated to the shape of a.
#include "base/elements.glsl"
#include "base/tail.glsl"

void main() {
    Share share = my_share();
    vec4 left = load(a, share);
    uvec3 row = repeated_row(b, share.row);
#if REPEATS_IN_ROW
    uvec4 at = columns(share);
    [[unroll]] for (uint i = 0; i < 4; i++) at[i] = wrap(at[i], b.ne.x);
    vec4 right = gather(b, row_of(b, row), at, inside(share));
#else
    vec4 right = load(b, in_row(share, row));
#endif
    store(dst, share, with_tail(left OPERATOR right, share));
}
