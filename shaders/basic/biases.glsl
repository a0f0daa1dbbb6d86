// ADD_ID: adds to a share the row of `biases` that `ids` names for its row. An id of -1 adds nothing.
#include "base/quads.glsl"

vec4 biased(vec4 values, Share share) {
    const uint NO_ROW = ~0u;
    uint id = load_index(ids, uvec4(share.row.xy, 0, 0));
    // Without a branch, the loads for several shares are in flight at once.
    bool exists = id < biases.ne.y;
    vec4 bias = load(biases, Share(uvec3(id, 0, 0), share.first, share.step, exists ? share.end : 0));
    return exists ? values + bias : id == NO_ROW ? values : vec4(NAN);
}
