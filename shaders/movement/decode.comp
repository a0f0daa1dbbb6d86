// Each row of dst is a quantised row of src, decoded. The threads of a unit each write four elements of every run,
// so that together they fill whole sectors of memory.
#include "movement/convert.glsl"

void main() {
    src_prepare();
    if (global_thread >= thread_count) return;
    uint quad = global_thread % THREADS_PER_UNIT, nth = global_thread / THREADS_PER_UNIT;
    uint units = dst.ne.x / src_UNIT, unit = nth % units;
    uvec3 row = nth_row(dst.ne, nth / units), from = row;
#if INDEXED
    from.x = load_index(indexes, uvec4(row, 0));
#endif
    Addr to = row_of(dst, row);
    if (from.x >= src.ne.y) {
        [[unroll]] for (uint run = 0; run < src_RUNS; run++) {
            store_quad(dst, to, src_run_index(unit, run) * RUN + 4 * quad, QUADS != 0, vec4(NAN));
        }
        return;
    }
    src_Unit bytes = src_fetch(row_of(src, from), unit);
    [[unroll]] for (uint run = 0; run < src_RUNS; run++) {
        Run decoded = src_decode(bytes, unit, run);
        uvec2 pair = quad < 2 ? decoded.q.xy : decoded.q.zw;
        vec4 values = decoded.scale * signed_bytes(quad % 2 == 0 ? pair.x : pair.y) + decoded.bias;
        store_quad(dst, to, src_run_index(unit, run) * RUN + 4 * quad, QUADS != 0, values);
    }
}
