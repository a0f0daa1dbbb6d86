// Square cooperative matrices of side MMA_DIM: f16 operands, f32 sums.
//
// Which thread holds which element is the driver's choice. With KNOWN_LAYOUT it is NVIDIA's, so kernels can make
// operands in registers: in `FragmentA` and `Accumulator` element i of lane l lies in row l / 4 + 8 * (i / 4) and
// column 2 * (l % 4) + i % 2 + 8 * (i / 2 % 2).
#extension GL_KHR_cooperative_matrix : require

#define FragmentA coopmat<float16_t, gl_ScopeSubgroup, MMA_DIM, MMA_DIM, gl_MatrixUseA>
#define FragmentB coopmat<float16_t, gl_ScopeSubgroup, MMA_DIM, MMA_DIM, gl_MatrixUseB>
#define Accumulator coopmat<float, gl_ScopeSubgroup, MMA_DIM, MMA_DIM, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

const uint SUBGROUPS = WORKGROUP / SUBGROUP;
// Elements of `Accumulator` in each thread.
const uint FRAGMENT_LEN = MMA_DIM * MMA_DIM / SUBGROUP;

uint lane = thread % SUBGROUP;
uint my_subgroup = thread / SUBGROUP;

// Makes this subgroup's writes to shared memory visible to the rest of it. All subgroups must call it equally often:
// lavapipe takes it for a barrier of the whole workgroup.
void subgroup_sync() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

#if KNOWN_LAYOUT
void learn_layout() {}
uvec2 fragment_at(uint i) { return uvec2(lane / 4 + 8 * (i / 4), 2 * (lane % 4) + i % 2 + 8 * (i / 2 % 2)); }

// From pairs in the order of the elements.
FragmentA fragment_a(f16vec2 a, f16vec2 b, f16vec2 c, f16vec2 d) {
    FragmentA matrix;
    matrix[0] = a.x, matrix[1] = a.y, matrix[2] = b.x, matrix[3] = b.y;
    matrix[4] = c.x, matrix[5] = c.y, matrix[6] = d.x, matrix[7] = d.y;
    return matrix;
}

// From pairs of f16 in the order of the elements. The layout is that of `FragmentA`, transposed.
FragmentB fragment_b(uvec4 pairs) {
    FragmentB matrix;
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) matrix[i] = unpackFloat2x16(pairs[i / 2])[i % 2];
    return matrix;
}
#else
shared vec4 layout_probe[MMA_DIM * MMA_DIM / 4];
Accumulator layout_numbers;

// Loads a matrix of its own element numbers. Every thread calls it, before `fragment_at`.
void learn_layout() {
    for (uint i = thread; i < MMA_DIM * MMA_DIM / 4; i += WORKGROUP) layout_probe[i] = vec4(4 * i + uvec4(0, 1, 2, 3));
    barrier();
    coopMatLoad(layout_numbers, layout_probe, 0, MMA_DIM / 4, ROW_MAJOR);
}

// Row and column of element i of this thread's part of `Accumulator`.
uvec2 fragment_at(uint i) {
    uint number = uint(layout_numbers[i]);
    return uvec2(number / MMA_DIM, number % MMA_DIM);
}
#endif
