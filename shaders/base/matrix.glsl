// Square cooperative matrices of side SIDE: f16 operands, f32 sums.
//
// Which thread holds which element is the driver's choice. With KNOWN_LAYOUT it is NVIDIA's, so kernels can make
// operands in registers: in `Left` and `Sums` element i of lane l lies in row l / 4 + 8 * (i / 4) and column
// 2 * (l % 4) + i % 2 + 8 * (i / 2 % 2).
#extension GL_KHR_cooperative_matrix : require

#define Left coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

const uint SUBGROUPS = WORKGROUP / SUBGROUP;
// Elements of `Sums` in each thread.
const uint HELD = SIDE * SIDE / SUBGROUP;

uint lane = thread % SUBGROUP;
uint my_subgroup = thread / SUBGROUP;

// Makes this subgroup's writes to shared memory visible to the rest of it. All subgroups must call it equally often:
// lavapipe takes it for a barrier of the whole workgroup.
void subgroup_sync() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

#if KNOWN_LAYOUT
void learn_layout() {}
uvec2 held_at(uint i) { return uvec2(lane / 4 + 8 * (i / 4), 2 * (lane % 4) + i % 2 + 8 * (i / 2 % 2)); }

// From pairs in the order of the elements.
Left left_of(f16vec2 a, f16vec2 b, f16vec2 c, f16vec2 d) {
    Left matrix;
    matrix[0] = a.x, matrix[1] = a.y, matrix[2] = b.x, matrix[3] = b.y;
    matrix[4] = c.x, matrix[5] = c.y, matrix[6] = d.x, matrix[7] = d.y;
    return matrix;
}

// From pairs of f16 in the order of the elements. The layout is that of `Left`, transposed.
Right right_of(uvec4 pairs) {
    Right matrix;
    [[unroll]] for (uint i = 0; i < HELD; i++) matrix[i] = unpackFloat2x16(pairs[i / 2])[i % 2];
    return matrix;
}
#else
shared vec4 layout_probe[SIDE * SIDE / 4];
Sums layout_numbers;

// Loads a matrix of its own element numbers. Every thread calls it, before `held_at`.
void learn_layout() {
    for (uint i = thread; i < SIDE * SIDE / 4; i += WORKGROUP) layout_probe[i] = vec4(4 * i + uvec4(0, 1, 2, 3));
    barrier();
    coopMatLoad(layout_numbers, layout_probe, 0, SIDE / 4, ROW_MAJOR);
}

// Row and column of element i of this thread's share of `Sums`.
uvec2 held_at(uint i) {
    uint number = uint(layout_numbers[i]);
    return uvec2(number / SIDE, number % SIDE);
}
#endif
