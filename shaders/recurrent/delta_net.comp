// The gated delta rule: the state decays by exp(g), then moves what it recalls for k towards v by beta.
// The result is what it then recalls for q.
#include "base/rms.glsl"
#include "recurrent/rows.glsl"

const uint QUERY = 0, KEY = 1, DECAY = 2;
float result_scale = inversesqrt(float(LEN));

// `sharing` holds the heads of q, how many sequences share each of its own, and the same for k.
uvec2 q_at = uvec2(head % sharing.x, sequence / sharing.y), k_at = uvec2(head % sharing.z, sequence / sharing.w);

vec4 start(uint held, uint row, uint part) { return load_initial(uvec3(row, head, sequence), part_column(part)); }

vec4 vector_quad(uint which, uint token, uint column) {
    if (which == QUERY) return load_vector(VIEW(q), uvec3(q_at.x, token, q_at.y), column);
    if (which == KEY) return load_vector(VIEW(k), uvec3(k_at.x, token, k_at.y), column);
    return load_vector(VIEW(g), uvec3(head, token, sequence), column);
}

vec4 row_numbers(uint token, uint row) {
    uvec3 at = uvec3(head, token, sequence);
    return vec4(load(VIEW(v), uvec4(row, at)), load(VIEW(beta), uvec4(0, at)),
                DECAY_VARIES != 0 ? 0.0 : load(VIEW(g), uvec4(0, at)), 0);
}

vec4 ready_vector(uint which, vec4 loaded) { return which == DECAY ? exp(loaded) : loaded; }

// The change is x - y * (what the state recalled before a decay of z).
vec4 ready_numbers(vec4 loaded) {
    float decay = DECAY_VARIES != 0 ? 1.0 : exp(loaded.z);
    return vec4(loaded.x * loaded.y, loaded.y * decay, decay, 0);
}

#if NORMS
// `settings` holds the bits of the epsilon, and of a factor that follows the norm.
void normalise(inout Parts vector, uint op, uvec2 settings) {
    float squares = 0.0, eps = uintBitsToFloat(settings.x);
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        squares += mean_square_part(vector.quad[part], op == OP_RMS_NORM ? 1.0 / LEN : 1.0);
    }
    squares = lane_group_sum(squares);
    float factor = op == OP_RMS_NORM ? rms_factor(squares, eps) : l2_factor(squares, eps);
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        precise vec4 normal = vector.quad[part] * factor * uintBitsToFloat(settings.y);
        vector.quad[part] = normal;
    }
}
#endif

float take(inout Parts row, uint held, Parts vectors[VECTORS], vec4 numbers) {
#if NORMS
    normalise(vectors[QUERY], QUERY_NORM, norm_settings.xy);
    normalise(vectors[KEY], KEY_NORM, norm_settings.zw);
#endif
#if DECAY_VARIES
    [[unroll]] for (uint part = 0; part < PARTS; part++) row.quad[part] *= vectors[DECAY].quad[part];
#endif
    float change = numbers.x - numbers.y * lane_group_sum(dot_parts(row, vectors[KEY]));
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        vec4 decayed = DECAY_VARIES != 0 ? row.quad[part] : row.quad[part] * numbers.z;
        row.quad[part] = fma(vectors[KEY].quad[part], vec4(change), decayed);
    }
    return dot_parts(row, vectors[QUERY]);
}

#include "recurrent/recurrence.glsl"
