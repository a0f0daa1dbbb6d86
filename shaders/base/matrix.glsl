// Where the elements of cooperative matrices lie.
//
// Which thread holds which element is the driver's choice. With KNOWN_LAYOUT it is NVIDIA's, so kernels can make
// operands in registers: in `FragmentA` and `Accumulator` element i of lane l lies in row l / 4 + 8 * (i / 4) and
// column 2 * (l % 4) + i % 2 + 8 * (i / 2 % 2).
#include "base/fragments.glsl"

const uint SUBGROUPS = WORKGROUP / SUBGROUP;
uint lane = thread % SUBGROUP;
uint my_subgroup = thread / SUBGROUP;

#if KNOWN_LAYOUT
void learn_layout() {}
uvec2 fragment_at(uint i) { return uvec2(lane / 4 + 8 * (i / 4), 2 * (lane % 4) + i % 2 + 8 * (i / 2 % 2)); }

// From pairs in the order of the elements.
FragmentA fragment_a(uvec4 pairs) {
    FragmentA matrix;
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) matrix[i] = operand_pair(pairs[i / 2])[i % 2];
    return matrix;
}

// The layout is that of `FragmentA`, transposed.
FragmentB fragment_b(uvec4 pairs) {
    FragmentB matrix;
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) matrix[i] = operand_pair(pairs[i / 2])[i % 2];
    return matrix;
}
#else
shared vec4 layout_probe[MMA_DIM * MMA_DIM / 4];
Accumulator layout_numbers;

// Loads a matrix of its own element numbers. Every thread calls it, before `fragment_at`.
void learn_layout() {
    for (uint i = thread; i < MMA_DIM * MMA_DIM / 4; i += WORKGROUP) layout_probe[i] = vec4(4 * i + uvec4(0, 1, 2, 3));
    barrier();
    LOAD_SUMS(layout_numbers, layout_probe, 0, MMA_DIM / 4, ROW_MAJOR);
}

// Row and column of element i of this thread's part of `Accumulator`.
uvec2 fragment_at(uint i) {
    uint number = uint(ELEMENT(layout_numbers, i));
    return uvec2(number / MMA_DIM, number % MMA_DIM);
}
#endif
