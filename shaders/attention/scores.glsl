// What both attention kernels share: reading keys and values, and making scores. Scores are base-2 logarithms.

#include "base/alibi.glsl"
#include "base/half_range.glsl"
#define Q(name) k_##name
#define Q_TYPE K_TYPE
#define Q_ALIGN K_ALIGN
#include "attention/octets.glsl"
#define Q(name) v_##name
#define Q_TYPE V_TYPE
#define Q_ALIGN V_ALIGN
#include "attention/octets.glsl"
#include "attention/results.glsl"
#if SOFT_CAP
#include "base/activation.glsl"
#endif

// Neighbouring heads and batches share keys and values where there are fewer of those.
Addr head_of(Tensor t, uint head, uint batch) {
    return row_of(t, uvec3(0, divide(uvec2(head, batch), divide(q.ne.zw, t.ne.zw))));
}

float score_of(float product) {
#if SOFT_CAP
    return soft_cap * LOG2_E * activate(OP_TANH, product * scale / soft_cap);
#else
    return product * (scale * LOG2_E);
#endif
}

// What a head multiplies the mask by.
float mask_factor(uint head) {
#if ALIBI
    return LOG2_E * alibi_slope(head, q.ne.z, max_bias);
#else
    return LOG2_E;
#endif
}

#if MASK
// A mask with fewer heads or batches repeats.
uvec2 mask_plane(uint head, uint batch) { return uvec2(modulo(head, mask.ne.z), modulo(batch, mask.ne.w)); }
#endif

// Four elements of a query. WIDE says that queries are f32, in aligned rows without gaps.
vec4 load_query(Addr row, uint first) {
    if (WIDE != 0) return load_f32x4(advance(row, 4 * first));
    return vec4(load(q, row, first), load(q, row, first + 1), load(q, row, first + 2), load(q, row, first + 3));
}
