// Adds to each row of `src` the row of `biases` that `ids` names. An id of -1 adds nothing.
#include "base/elements.glsl"
#include "base/quads.glsl"

const uint NO_ROW = ~0u;

void main() {
    Share share = my_share();
    if (share.first >= share.end) return;
    vec4 values = load(src, share);
    uint id = load_index(ids, uvec4(share.row.xy, 0, 0));
    if (id < biases.ne.y) values += load(biases, in_row(share, uvec3(id, 0, 0)));
    else if (id != NO_ROW) values = vec4(NAN);
    store(dst, share, values);
}
