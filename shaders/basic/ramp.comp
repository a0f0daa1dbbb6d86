// dst = start + slope * column.
#include "base/elements.glsl"
#include "base/quads.glsl"

void main() {
    Share share = my_share();
    // A flat ramp keeps the sign of a zero.
    store(dst, share, slope == 0.0 ? vec4(start) : start + slope * vec4(columns(share)));
}
