// Each stream of dst is x times its gain, plus its residual or, if MIXES, a mixture of all the residuals.
#include "base/elements.glsl"
#include "base/quads.glsl"

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    uint token = cursor.row.x;
    vec4 news = load(x, cursor), sums[STREAMS];
    [[unroll]] for (uint to = 0; to < STREAMS; to++) sums[to] = news * load(gains, uvec4(to, token, 0, 0));
    [[unroll]] for (uint from = 0; from < STREAMS; from++) {
        vec4 carried = load(residual, in_row(cursor, uvec3(from, token, 0)));
#if MIXES
        [[unroll]] for (uint to = 0; to < STREAMS; to++) sums[to] += carried * load(mixing, uvec4(to, from, token, 0));
#else
        sums[from] += carried;
#endif
    }
    [[unroll]] for (uint to = 0; to < STREAMS; to++) store(dst, in_row(cursor, uvec3(to, token, 0)), sums[to]);
}
