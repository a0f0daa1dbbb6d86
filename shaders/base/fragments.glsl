// Square cooperative matrices of side MMA_DIM: operands of f16, or with BF16_MATRICES of bf16, and f32 sums.
//
// The driver multiplies MMA_M x MMA_K by MMA_K x MMA_N. Where that is smaller, as on Intel, each square is an array of
// the driver's matrices, row by row. So kernels use what is here, and not the extension's own functions.
// Loads and stores take an array of vectors of four words, which `start` and `pitch` count.
#extension GL_KHR_cooperative_matrix : require

#ifdef BF16_MATRICES
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_spirv_intrinsics : require
#define Operand bfloat16_t
// OpBitcast. GLSL's own goes through 16-bit integers, which are a feature of their own.
spirv_instruction(id = 124) bf16vec2 operand_pair(uint bits);
#else
#define Operand float16_t
#define operand_pair unpackFloat2x16
#endif

#define PartA coopmat<Operand, gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define PartB coopmat<Operand, gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define PartSums coopmat<float, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

// Elements of `Accumulator` in each thread.
const uint FRAGMENT_LEN = MMA_DIM * MMA_DIM / SUBGROUP;

#if MMA_M == MMA_DIM && MMA_N == MMA_DIM && MMA_K == MMA_DIM
#define FragmentA PartA
#define FragmentB PartB
#define Accumulator PartSums
#define ELEMENT(sums, i) sums[i]
#define MOVE(move, matrix, rows, columns, per_vector, vectors, start, pitch, order) move(matrix, vectors, start, pitch, order)
#define no_sums() PartSums(0.0)
#define multiply_add coopMatMulAdd
#else
const uint PARTS_M = MMA_DIM / MMA_M, PARTS_N = MMA_DIM / MMA_N, PARTS_K = MMA_DIM / MMA_K;
const uint PART_LEN = MMA_M * MMA_N / SUBGROUP;

#define FragmentA PartA[PARTS_M * PARTS_K]
#define FragmentB PartB[PARTS_K * PARTS_N]
#define Accumulator PartSums[PARTS_M * PARTS_N]
#define ELEMENT(sums, i) sums[(i) / PART_LEN][(i) % PART_LEN]

// Vectors from the start of a square to that of a part of it.
uint part_start(uint part, uint rows, uint columns, uint per_vector, uint pitch, int order) {
    uint row = part / (MMA_DIM / columns) * rows, column = part % (MMA_DIM / columns) * columns;
    return order == ROW_MAJOR ? row * pitch + column / per_vector : column * pitch + row / per_vector;
}

#define MOVE(move, matrix, rows, columns, per_vector, vectors, start, pitch, order) \
    [[unroll]] for (uint part = 0; part < MMA_DIM * MMA_DIM / (rows * columns); part++) \
        move(matrix[part], vectors, (start) + part_start(part, rows, columns, per_vector, pitch, order), pitch, order)

Accumulator no_sums() {
    Accumulator sums;
    [[unroll]] for (uint part = 0; part < PARTS_M * PARTS_N; part++) sums[part] = PartSums(0.0);
    return sums;
}

Accumulator multiply_add(FragmentA a, FragmentB b, Accumulator sums) {
    [[unroll]] for (uint turn = 0; turn < PARTS_K * PARTS_M * PARTS_N; turn++) {
        uint depth = turn / (PARTS_M * PARTS_N), part = turn % (PARTS_M * PARTS_N);
        sums[part] = coopMatMulAdd(a[part / PARTS_N * PARTS_K + depth], b[depth * PARTS_N + part % PARTS_N], sums[part]);
    }
    return sums;
}
#endif

#define LOAD_A(matrix, vectors, start, pitch, order) MOVE(coopMatLoad, matrix, MMA_M, MMA_K, 8, vectors, start, pitch, order)
#define LOAD_B(matrix, vectors, start, pitch, order) MOVE(coopMatLoad, matrix, MMA_K, MMA_N, 8, vectors, start, pitch, order)
#define LOAD_SUMS(matrix, vectors, start, pitch, order) MOVE(coopMatLoad, matrix, MMA_M, MMA_N, 4, vectors, start, pitch, order)
#define STORE_SUMS(matrix, vectors, start, pitch, order) MOVE(coopMatStore, matrix, MMA_M, MMA_N, 4, vectors, start, pitch, order)

// Makes this subgroup's writes to shared memory visible to the rest of it. All subgroups must call it equally often:
// lavapipe takes it for a barrier of the whole workgroup.
void subgroup_sync() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
