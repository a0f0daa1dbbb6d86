// dst = scale * the sum of the streams of x, each times its weight or, if GATED, the sigmoid of its gates.
#include "base/activation.glsl"
#include "base/elements.glsl"
#include "base/quads.glsl"

const uint STREAMS_AT_ONCE = 4;

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    uint token = cursor.row.x;
    vec4 sum = vec4(0);
    for (uint done = 0; done < x.ne.y; done += min(x.ne.y - done, STREAMS_AT_ONCE)) {
        // Spare turns repeat the last stream, so that no branch holds back the loads.
        [[unroll]] for (uint i = 0; i < STREAMS_AT_ONCE; i++) {
            uint last = x.ne.y - done - 1, stream = done + min(i, last);
            Cursor part = in_row(cursor, uvec3(stream, token, 0));
#if GATED
            vec4 gates = load(weights, part);
            vec4 weight = vec4(sigmoid(gates.x), sigmoid(gates.y), sigmoid(gates.z), sigmoid(gates.w));
#else
            float weight = load(weights, uvec4(stream, token, 0, 0));
#endif
            sum = mix(sum, sum + load(x, part) * weight, bvec4(i <= last));
        }
    }
    store(dst, cursor, scale * sum);
}
