// A row of cosines and then sines of each timestep, at falling frequencies. A row of odd length ends with a zero.
#include "base/elements.glsl"
#include "base/quads.glsl"

// Vulkan promises little of sin and cos outside one turn. The head has few bits, so its multiples are exact.
vec4 within_a_turn(vec4 angles) {
    const float TURN_HEAD = 6.28125, TURN_TAIL = 1.9353071795864769e-3;
    vec4 turns = roundEven(angles * (1 / (TURN_HEAD + TURN_TAIL)));
    precise vec4 rest = angles - turns * TURN_HEAD - turns * TURN_TAIL;
    return rest;
}

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    float time = load(timesteps, uvec4(cursor.row.x, 0, 0, 0));
    vec4 angles = within_a_turn(time * exp2(octaves_per_column * vec4(columns(cursor))));

    uint pairs = dst.ne.x / 2;
    Tensor sines = Tensor(advance(dst.data, pairs, dst.nb.x), dst.ne, dst.nb, dst.type);
    cursor.end = pairs;
    store(dst, cursor, cos(angles));
    store(sines, cursor, sin(angles));
    if (cursor.first == 0 && 2 * pairs < dst.ne.x) store(dst, uvec4(2 * pairs, cursor.row), 0);
}
