// A row of cosines and then sines of each timestep, at falling frequencies. A row of odd length ends with a zero.
#include "base/elements.glsl"

// Vulkan promises little of sin and cos outside one turn. The head has few bits, so its multiples are exact.
float within_a_turn(float angle) {
    const float TURN_HEAD = 6.28125, TURN_TAIL = 1.9353071795864769e-3;
    float turns = round(angle * (1 / (TURN_HEAD + TURN_TAIL)));
    precise float rest = angle - turns * TURN_HEAD - turns * TURN_TAIL;
    return rest;
}

void main() {
    Share share = my_share();
    if (share.end == 0) return;
    float time = load(timesteps, uvec4(share.row.x, 0, 0, 0));
    Addr row = row_of(dst, share.row);
    uint pairs = dst.ne.x / 2;
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = share.first + i * share.step;
        if (column < pairs) {
            float angle = within_a_turn(time * exp2(octaves_per_column * float(column)));
            store(dst, row, column, cos(angle));
            store(dst, row, column + pairs, sin(angle));
        } else if (column < share.end) {
            store(dst, row, 2 * pairs, 0);
        }
    }
}
