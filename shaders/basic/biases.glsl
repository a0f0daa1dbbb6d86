// ADD_ID: adds to a quad the row of `biases` that `ids` names for its row. An id of -1 adds nothing.
#include "base/quads.glsl"

vec4 biased(vec4 values, Cursor cursor) {
    const uint NO_ROW = ~0u;
    uint id = load_index(ids, uvec4(cursor.row.xy, 0, 0));
    // Without a branch, the loads for several quads are in flight at once.
    bool exists = id < biases.ne.y;
    vec4 bias = load(biases, Cursor(uvec3(id, 0, 0), cursor.first, cursor.step, exists ? cursor.end : 0));
    return exists ? values + bias : id == NO_ROW ? values : vec4(NAN);
}
