// Mamba: state = state * exp(dt A) + B x dt, and the result is state . C, with dt through a softplus.
// The recurrence's heads are the model's groups.
#include "base/activation.glsl"
#include "recurrent/rows.glsl"

const uint B = 0, C = 1;
const float result_scale = 1.0;

#if DECAY_VARIES
Parts rates[ROWS];
#endif

// The row within the model's head, and that head.
uvec2 model_row(uint row) {
    uint whole = head * shape.x + row;
    return uvec2(whole % head_rows, whole / head_rows);
}

#define RESULT_ROW model_row

vec4 start(uint held, uint row, uint part) {
    uvec2 at = model_row(row);
#if DECAY_VARIES
    rates[held].quad[part] = load_part(VIEW(a), uvec3(at.y, 0, 0), part_column(part), false);
#endif
    return load_initial(at, part_column(part));
}

vec4 vector_quad(uint which, uint token, uint column) {
    if (which == B) return load_vector(VIEW(b), uvec3(head, token, sequence), column);
    return load_vector(VIEW(c), uvec3(head, token, sequence), column);
}

vec4 row_numbers(uint token, uint row) {
    uvec2 at = model_row(row);
    return vec4(load(VIEW(x), uvec4(at, token, sequence)), load(VIEW(dt), uvec4(at.y, token, sequence, 0)),
                DECAY_VARIES != 0 ? 0.0 : load(VIEW(a), uvec4(0, at.y, 0, 0)), 0);
}

vec4 ready_vector(uint which, vec4 loaded) { return loaded; }

// The input, then the decay or, where that varies along the row, the time step.
vec4 ready_numbers(vec4 loaded) {
    float time_step = activate(OP_SOFTPLUS, loaded.y);
    return vec4(loaded.x * time_step, DECAY_VARIES != 0 ? time_step : exp(time_step * loaded.z), 0, 0);
}

float take(inout Parts row, uint held, Parts vectors[VECTORS], vec4 numbers) {
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
#if DECAY_VARIES
        vec4 decay = exp(numbers.y * rates[held].quad[part]);
#else
        float decay = numbers.y;
#endif
        row.quad[part] = row.quad[part] * decay + vectors[B].quad[part] * numbers.x;
    }
    return dot_parts(row, vectors[C]);
}

#include "recurrent/recurrence.glsl"
