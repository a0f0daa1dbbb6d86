// A token's matrix for mixing four streams: a softmax for each source, then Sinkhorn's rounds, which scale the
// weights into each destination and out of each source to sum to one, in turn.

// The mixes and the scales start with those of the steps before and after the layer.
const uint FIRST_MIX = 8, SCALE_INDEX = 2;

float total(vec4 weights) { return (weights.x + weights.y) + (weights.z + weights.w); }

void main() {
    if (global_thread >= thread_count) return;
    float scale = load(scales, uvec4(SCALE_INDEX, 0, 0, 0));
    vec4 from[4];
    [[unroll]] for (uint source = 0; source < 4; source++) {
        vec4 logits;
        [[unroll]] for (uint to = 0; to < 4; to++) {
            uint index = FIRST_MIX + 4 * source + to;
            logits[to] = load(mixes, uvec4(index, global_thread, 0, 0)) * scale + load(base, uvec4(index, 0, 0, 0));
        }
        vec4 weights = exp(logits - max(max(logits.x, logits.y), max(logits.z, logits.w)));
        from[source] = weights / total(weights) + epsilon;
    }
    for (uint done = 0; done < rounds; done++) {
        [[unroll]] for (uint source = 0; source < 4; source++) {
            if (done > 0) from[source] *= 1.0 / (total(from[source]) + epsilon);
        }
        vec4 factors = 1.0 / ((from[0] + from[1]) + (from[2] + from[3]) + epsilon);
        [[unroll]] for (uint source = 0; source < 4; source++) from[source] *= factors;
    }
    [[unroll]] for (uint i = 0; i < 16; i++) store(dst, uvec4(i % 4, i / 4, global_thread, 0), from[i / 4][i % 4]);
}
