// As recurrent/conv, for many tokens. A tile passes through shared memory, so that neighbouring threads read
// neighbouring tokens and write neighbouring channels.
#include "expr/epilogue.glsl"

const uint SPAN = TILE_TOKENS + TAPS - 1;
const uint LOADS = (TILE_CHANNELS * SPAN + WORKGROUP - 1) / WORKGROUP;
const uint THREAD_TOKENS = TILE_TOKENS * TILE_CHANNELS / WORKGROUP;

// An odd row length spreads a column over the memory banks.
shared float tile[TILE_CHANNELS][SPAN | 1];

void main() {
    uvec2 tiles = uvec2(div_ceil(dst.ne.y, TILE_TOKENS), div_ceil(dst.ne.x, TILE_CHANNELS));
    uint first_token = group % tiles.x * TILE_TOKENS, first_channel = group / tiles.x % tiles.y * TILE_CHANNELS;
    uint sequence = group / tiles.x / tiles.y;
    uvec2 left = x.ne.xy - uvec2(first_token, first_channel);

    Addr corner = element_of(x, uvec4(first_token, first_channel, sequence, 0));
    float held[LOADS];
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint slot = i * WORKGROUP + thread;
        bool inside = slot % SPAN < left.x && slot / SPAN < min(left.y, uint(TILE_CHANNELS));
        held[i] = inside ? load(x, advance(corner, slot / SPAN, x.nb.y), slot % SPAN) : 0.0;
    }
    uint channel = thread % TILE_CHANNELS, token = thread / TILE_CHANNELS * THREAD_TOKENS;
    float weights[TAPS];
    [[unroll]] for (uint i = 0; i < TAPS; i++) {
        weights[i] = channel < left.y ? load(taps, uvec4(i, first_channel + channel, 0, 0)) : 0.0;
    }
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint slot = i * WORKGROUP + thread;
        if (slot < TILE_CHANNELS * SPAN) tile[slot / SPAN][slot % SPAN] = held[i];
    }
    barrier();

    float samples[THREAD_TOKENS + TAPS - 1];
    [[unroll]] for (uint i = 0; i < samples.length(); i++) samples[i] = tile[channel][token + i];
    [[unroll]] for (uint nth = 0; nth < THREAD_TOKENS; nth++) {
        float sum = 0.0;
        [[unroll]] for (uint i = 0; i < TAPS; i++) sum += samples[nth + i] * weights[i];
        if (channel < left.y && token + nth < dst.ne.y - first_token) {
            uvec4 at = uvec4(first_channel + channel, first_token + token + nth, sequence, 0);
            store(dst, at, with_epilogue(sum, at));
        }
    }
}
