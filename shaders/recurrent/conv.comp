// dst[channel, token] = the sum over i of x[token + i, channel] * taps[i, channel]. A thread takes one result.
// TAPS is their number, or zero where they are too many to unroll. With JOINED, each row of `x` goes on in `newest`.
#include "expr/epilogue.glsl"

float sample_at(uint token, uvec2 row) {
#if JOINED
    // Both are loaded, so that no load is under a branch.
    float old = load(x, uvec4(min(token, x.ne.x - 1), row, 0)), new = load(newest, uvec4(max(token, x.ne.x) - x.ne.x, row, 0));
    return token < x.ne.x ? old : new;
#else
    return load(x, uvec4(token, row, 0));
#endif
}

void main() {
    if (global_thread >= thread_count) return;
    uint channel = global_thread % dst.ne.x;
    uvec3 row = nth_row(dst.ne, global_thread / dst.ne.x);
    Addr weights = row_of(taps, uvec3(channel, 0, 0));
    float sum = 0.0;
#if TAPS
    [[unroll]] for (uint i = 0; i < TAPS; i++)
#else
    for (uint i = 0; i < taps.ne.x; i++)
#endif
        sum += sample_at(row.x + i, uvec2(channel, row.y)) * load(taps, weights, i);
    store(dst, uvec4(channel, row), with_epilogue(sum, uvec4(channel, row)));
}
