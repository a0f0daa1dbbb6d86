// Overlaps and adds columns of `taps` values a channel into a signal. The source runs along channels and the result
// along time, so neighbouring threads cover a little of both: RUN samples, which fill a memory sector, then channels.

void main() {
    uint channel_lanes = 1u << channel_bits;
    uint tile_samples = (uint(WORKGROUP) >> channel_bits) * SAMPLES;
    uint channel_tiles = div_ceil(dst.ne.y, channel_lanes);
    uint channel = group % channel_tiles * channel_lanes + (thread / RUN & (channel_lanes - 1));
    uint first = group / channel_tiles * tile_samples + (thread / RUN >> channel_bits) * RUN * SAMPLES + thread % RUN;
    if (channel >= dst.ne.y) return;

    uint latest[SAMPLES], tap[SAMPLES];
    float sums[SAMPLES];
    [[unroll]] for (uint i = 0; i < SAMPLES; i++) {
        latest[i] = first + i * RUN + crop;
        tap[i] = divmod(latest[i], stride);
        sums[i] = 0;
    }
    // Oldest column first. One before the first has wrapped, and so is past the last.
    for (uint age = div_ceil(taps, stride); age-- > 0;) {
        float terms[SAMPLES];
        [[unroll]] for (uint i = 0; i < SAMPLES; i++) {
            uvec2 at = uvec2(tap[i] + age * stride, latest[i] - age);
            terms[i] = at.x < taps && at.y < src.ne.y ? load(src, uvec4(channel * taps + at.x, at.y, 0, 0)) : 0;
        }
        [[unroll]] for (uint i = 0; i < SAMPLES; i++) sums[i] += terms[i];
    }
    [[unroll]] for (uint i = 0; i < SAMPLES; i++) {
        if (first + i * RUN < dst.ne.x) store(dst, uvec4(first + i * RUN, channel, 0, 0), sums[i]);
    }
}
