// What both attention kernels share: reading keys and values, and making scores. Scores are base-2 logarithms.
// DK and DV are the head sizes K_LEN and V_LEN, padded with zeros to whole octets.

#include "base/alibi.glsl"
#include "base/half_range.glsl"
#define Q(name) k_##name
#define Q_TYPE K_TYPE
#define Q_ALIGN K_ALIGN
#define Q_LEN K_LEN
#include "attention/octets.glsl"
#define Q(name) v_##name
#define Q_TYPE V_TYPE
#define Q_ALIGN V_ALIGN
#define Q_LEN V_LEN
#include "attention/octets.glsl"
#include "attention/results.glsl"
#if SOFT_CAP
#include "base/activation.glsl"
#endif

// Neighbouring heads and batches share keys and values where there are fewer of those.
Addr head_of(Tensor t, uint head, uint batch) {
    return row_of(t, uvec3(0, divide(uvec2(head, batch), divide(q.ne.zw, t.ne.zw))));
}

// What makes a score of a key's product with a query that was divided by `query_scale`.
float score_factor(float query_scale) { return query_scale * scale * LOG2_E; }

float capped(float score) {
#if SOFT_CAP
    return soft_cap * LOG2_E * activate(OP_TANH, score / (soft_cap * LOG2_E));
#else
    return score;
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

float query_element(Addr row, uint column) { return K_LEN == DK || column < K_LEN ? load(q, row, column) : 0.0; }

// Four elements of a query. WIDE says that queries are f32, in aligned rows of whole quads without gaps.
vec4 load_query(Addr row, uint first) {
    if (WIDE != 0) return K_LEN == DK || first < K_LEN ? load_f32x4(advance(row, 4 * first)) : vec4(0);
    return vec4(query_element(row, first), query_element(row, first + 1),
                query_element(row, first + 2), query_element(row, first + 3));
}
