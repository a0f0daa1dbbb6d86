// dst[channel, token] = the sum over i of x[token + i, channel] * taps[i, channel]. A thread takes THREAD_TOKENS results
// of one channel. TAPS is their number, or zero where they are too many to unroll. With JOINED, each row of `x` goes on
// in `newest`, and both are f32.
#include "expr/epilogue.glsl"

float sample_at(uint token, uvec2 row) {
#if JOINED
    // Choosing the address keeps the load from a branch.
    Addr old = element_of(x, uvec4(token, row, 0)), new = element_of(newest, uvec4(token - x.ne.x, row, 0));
    return load_f32(token < x.ne.x ? old : new);
#else
    return load(x, uvec4(token, row, 0));
#endif
}

void finish(uvec4 at, float sum) { store(dst, at, with_epilogue(sum, at)); }

void main() {
    if (global_thread >= thread_count) return;
    uint sequence = global_thread, channel = divmod(sequence, dst.ne.x);
    uint first = divmod(sequence, div_ceil(dst.ne.y, THREAD_TOKENS)) * THREAD_TOKENS;
    Addr tap_row = row_of(taps, uvec3(channel, 0, 0));
#if TAPS
    // Past the last token, the last sample comes again.
    float weights[TAPS], samples[THREAD_TOKENS + TAPS - 1];
    [[unroll]] for (uint i = 0; i < TAPS; i++) weights[i] = load(taps, tap_row, i);
    [[unroll]] for (uint i = 0; i < samples.length(); i++) {
        samples[i] = sample_at(min(first + i, dst.ne.y + TAPS - 2), uvec2(channel, sequence));
    }
    [[unroll]] for (uint nth = 0; nth < THREAD_TOKENS; nth++) {
        float sum = 0.0;
        [[unroll]] for (uint i = 0; i < TAPS; i++) sum += samples[nth + i] * weights[i];
        if (first + nth < dst.ne.y) finish(uvec4(channel, first + nth, sequence, 0), sum);
    }
#else
    float sum = 0.0;
    for (uint i = 0; i < taps.ne.x; i++) sum += sample_at(first + i, uvec2(channel, sequence)) * load(taps, tap_row, i);
    finish(uvec4(channel, first, sequence, 0), sum);
#endif
}
