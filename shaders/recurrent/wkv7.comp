// RWKV 7: state = state * w + k v + b (state . a), and the result is state . r.
#include "recurrent/rows.glsl"

const uint READ = 0, DECAY = 1, KEY = 2, RECALL = 3, REWRITE = 4;
const float result_scale = 1.0;

vec4 start(uint held, uint row, uint part) { return load_initial(uvec2(row, head), part_column(part)); }

vec4 vector_quad(uint which, uint token, uint column) {
    uvec3 at = uvec3(head, token, sequence);
    if (which == READ) return load_vector(VIEW(r), at, column);
    if (which == DECAY) return load_vector(VIEW(w), at, column);
    if (which == KEY) return load_vector(VIEW(k), at, column);
    if (which == RECALL) return load_vector(VIEW(a), at, column);
    return load_vector(VIEW(b), at, column);
}

vec4 row_numbers(uint token, uint row) { return vec4(load(VIEW(v), uvec4(row, head, token, sequence)), 0, 0, 0); }
vec4 ready_vector(uint which, vec4 loaded) { return loaded; }
vec4 ready_numbers(vec4 loaded) { return loaded; }

float take(inout Parts row, uint held, Parts vectors[VECTORS], vec4 numbers) {
    float recalled = lane_group_sum(dot_parts(row, vectors[RECALL]));
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        vec4 kept = row.quad[part] * vectors[DECAY].quad[part] + vectors[KEY].quad[part] * numbers.x;
        row.quad[part] = kept + vectors[REWRITE].quad[part] * recalled;
    }
    return dot_parts(row, vectors[READ]);
}

#include "recurrent/recurrence.glsl"
