// state = state * w + k v. Gated linear attention reads the new state with r. RWKV 6 (BONUS) reads the old one,
// and gives the current token a weight of its own.
#include "recurrent/rows.glsl"

const uint KEY = 0, READ = 1, DECAY = 2;
float result_scale = scale;

#if BONUS
Parts bonuses;
#endif

vec4 start(uint held, uint row, uint part) {
#if BONUS
    if (held == 0) bonuses.quad[part] = load_part(VIEW(bonus), uvec3(head, 0, 0), part_column(part), false);
#endif
    return load_initial(uvec2(row, head), part_column(part));
}

vec4 vector_quad(uint which, uint token, uint column) {
    uvec3 at = uvec3(head, token, sequence);
    if (which == KEY) return load_vector(VIEW(k), at, column);
    if (which == READ) return load_vector(VIEW(r), at, column);
    return load_vector(VIEW(w), at, column);
}

vec4 row_numbers(uint token, uint row) { return vec4(load(VIEW(v), uvec4(row, head, token, sequence)), 0, 0, 0); }
vec4 ready_vector(uint which, vec4 loaded) { return loaded; }
vec4 ready_numbers(vec4 loaded) { return loaded; }

float take(inout Parts row, uint held, Parts vectors[VECTORS], vec4 numbers) {
    Parts seen;
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        vec4 news = vectors[KEY].quad[part] * numbers.x, next = row.quad[part] * vectors[DECAY].quad[part] + news;
#if BONUS
        seen.quad[part] = news * bonuses.quad[part] + row.quad[part];
#else
        seen.quad[part] = next;
#endif
        row.quad[part] = next;
    }
    return dot_parts(seen, vectors[READ]);
}

#include "recurrent/recurrence.glsl"
