// dst = start + slope * column.
#include "base/elements.glsl"
#include "base/quads.glsl"

void main() {
    Cursor cursor = my_cursor();
    // A flat ramp keeps the sign of a zero.
    store(dst, cursor, slope == 0.0 ? vec4(start) : start + slope * vec4(columns(cursor)));
}
