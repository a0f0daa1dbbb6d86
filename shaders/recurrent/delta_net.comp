// The gated delta rule: the state decays by exp(g), then moves what it recalls for k towards v by beta.
// The result is what it then recalls for q.
#include "base/rms.glsl"
#include "recurrent/rows.glsl"

const uint QUERY = 0, KEY = 1, DECAY = 2;
float result_scale = inversesqrt(float(LEN));

// `sharing` holds the heads of q, how many sequences share each of its own, and the same for k.
uvec2 q_at = uvec2(head % sharing.x, sequence / sharing.y), k_at = uvec2(head % sharing.z, sequence / sharing.w);

vec4 start(uint held, uint row, uint part) { return load_initial(uvec2(row, head), part_column(part)); }

#if OWN_VECTORS
#include "recurrent/filters.glsl"
#define load_value(at) 0.0
#else
#define load_value(at) load(VIEW(v), at)
#endif

vec4 vector_quad(uint which, uint token, uint column) {
#if !OWN_VECTORS
    if (which == QUERY) return load_vector(VIEW(q), uvec3(q_at.x, token, q_at.y), column);
    if (which == KEY) return load_vector(VIEW(k), uvec3(k_at.x, token, k_at.y), column);
#endif
    return load_vector(VIEW(g), uvec3(head, token, sequence), column);
}

vec4 row_numbers(uint token, uint row) {
    uvec3 at = uvec3(head, token, sequence);
    return vec4(load_value(uvec4(row, at)), load(VIEW(beta), uvec4(0, at)),
                DECAY_VARIES != 0 ? 0.0 : load(VIEW(g), uvec4(0, at)), 0);
}

// The change is x - y * (what the state recalled before a decay of z).
vec4 ready_numbers(vec4 loaded) {
    float decay = DECAY_VARIES != 0 ? 1.0 : exp(loaded.z);
    return vec4(loaded.x * loaded.y, loaded.y * decay, decay, 0);
}

#if NORMS
#define NORM_OF(which) (which == QUERY ? QUERY_NORM : KEY_NORM)

float squares_of(uint which, vec4 quad) { return mean_square_part(quad, NORM_OF(which) == OP_RMS_NORM ? 1.0 / LEN : 1.0); }

vec4 normalised(uint which, vec4 quad, float squares) {
    // The epsilon, and a factor that follows the norm.
    vec2 settings = uintBitsToFloat(which == QUERY ? norm_settings.xy : norm_settings.zw);
    float factor = NORM_OF(which) == OP_RMS_NORM ? rms_factor(squares, settings.x) : l2_factor(squares, settings.x);
    precise vec4 normal = quad * factor * settings.y;
    return normal;
}

void normalise(uint which, inout Parts vector) {
    float squares = 0.0;
    [[unroll]] for (uint part = 0; part < PARTS; part++) squares += squares_of(which, vector.quad[part]);
    squares = lane_group_sum(squares);
    [[unroll]] for (uint part = 0; part < PARTS; part++) vector.quad[part] = normalised(which, vector.quad[part], squares);
}
#endif

vec4 ready_vector(uint which, vec4 loaded) {
    vec4 normal = loaded;
#if STAGES_NORMS
    // Neighbouring threads of one subgroup hold the vector, so its norm is done once and not in every lane group.
    // Under any condition, the shuffles would keep NVIDIA's compiler from unrolling the kernel.
    float squares = squares_of(which, loaded);
    FOR_EACH_GAP(1, LEN / 4) squares += subgroupShuffleXor(squares, gap);
    normal = normalised(which, loaded, squares);
#endif
    return which == DECAY ? exp(loaded) : normal;
}

float take(inout Parts row, uint held, Parts vectors[VECTORS], vec4 numbers) {
#if NORMS && !STAGES_NORMS
    normalise(QUERY, vectors[QUERY]);
    normalise(KEY, vectors[KEY]);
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
