// dst[channel, token] = the sum over i of x[token + i, channel] * taps[i, channel]. A thread takes one result.
// TAPS is their number, or zero where they are too many to unroll.
#include "expr/epilogue.glsl"

void main() {
    if (global_thread >= thread_count) return;
    uint channel = global_thread % dst.ne.x;
    uvec3 row = nth_row(dst.ne, global_thread / dst.ne.x);
    Addr samples = row_of(x, uvec3(channel, row.y, 0)), weights = row_of(taps, uvec3(channel, 0, 0));
    float sum = 0.0;
#if TAPS
    [[unroll]] for (uint i = 0; i < TAPS; i++)
#else
    for (uint i = 0; i < taps.ne.x; i++)
#endif
        sum += load(x, samples, row.x + i) * load(taps, weights, i);
    store(dst, uvec4(channel, row), with_epilogue(sum, uvec4(channel, row)));
}
