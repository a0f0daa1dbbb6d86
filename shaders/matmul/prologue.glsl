// A layer norm or a soft-max of the mat-vec's one column, whose op is PROLOGUE. Each workgroup does it for itself while
// its first weights are on their way, which takes less time than a dispatch and a barrier.
#include "base/quads.glsl"
#include "base/reduce.glsl"

const uint OWN_QUADS = (CAPACITY / 4 + WORKGROUP - 1) / WORKGROUP;

// The result, and zeros after it. By place within the run first, and padded, so that neighbours use different banks.
shared vec4 prepared[RUN / 4][CAPACITY / RUN + 2];
vec4 own[OWN_QUADS];

uint own_start(uint i) { return 4 * (i * WORKGROUP + thread); }
bvec4 is_in_row(uint i) { return lessThan(own_start(i) + uvec4(0, 1, 2, 3), uvec4(x.ne.x)); }

vec4 load_own(Tensor t, Addr row, uint i, bool wide) {
    return own_start(i) < x.ne.x ? load_quad(t, row, own_start(i), wide) : vec4(0);
}

#if PROLOGUE == OP_NORM
vec4 own_weights[OWN_QUADS], own_biases[OWN_QUADS];

vec4 load_operand(Addr row, uint i) { return load_own(Tensor(row, x.ne, uvec4(4), TYPE_F32), row, i, WIDE_OPERANDS != 0); }

void start_prologue(uvec2 batch) {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] = load_own(x, inputs[0], i, WIDE != 0);
        own_weights[i] = load_operand(norm_weight, i);
        own_biases[i] = load_operand(norm_bias, i);
    }
}

// The mean comes off before the squares are summed: taking it off afterwards would cancel.
void transform() {
    float sum = 0.0, squares = 0.0;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) sum += sum_of(own[i]);
    float mean = group_sum(sum) / float(x.ne.x);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] = mix(vec4(0), own[i] - mean, is_in_row(i));
        squares += dot(own[i], own[i]);
    }
    float factor = inversesqrt(group_sum(squares) / float(x.ne.x) + eps);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] = own[i] * factor * own_weights[i] + own_biases[i];
}
#else
void start_prologue(uvec2 batch) {
#if HAS_MASK
    Addr mask_row = row_of(mask, repeated_row(mask, uvec3(0, batch)));
#endif
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] = load_own(x, inputs[0], i, WIDE != 0) * scale;
#if HAS_MASK
        own[i] += load_own(mask, mask_row, i, false);
#endif
        own[i] = mix(vec4(-INFINITY), own[i], is_in_row(i));
    }
}

void transform() {
    vec4 max_scores = own[0], sums = vec4(0);
    [[unroll]] for (uint i = 1; i < OWN_QUADS; i++) max_scores = max(max_scores, own[i]);
    float max_score = group_max(max_of(max_scores));
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] = exp(own[i] - max_score);
        sums += own[i];
    }
    float factor = 1.0 / group_sum(sum_of(sums));
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] *= factor;
}
#endif

void finish_prologue() {
    transform();
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        uint k = own_start(i);
        if (k < CAPACITY) prepared[k % RUN / 4][k / RUN] = mix(vec4(0), own[i], is_in_row(i));
    }
    barrier();
}
