// Moves between cooperative matrices and a layout that a softmax can work in: four neighbouring threads share a row,
// and each holds a quarter of its pairs. With KNOWN_LAYOUT the matrices are in such a layout already.

const uint THREADS_PER_ROW = 4;
const uint ROWS_AT_ONCE = SUBGROUP / THREADS_PER_ROW;
const uint MY_ROWS = MMA_DIM / ROWS_AT_ONCE;
const uint MY_PAIRS = MMA_DIM / 2 / THREADS_PER_ROW;
// Columns from one of a thread's pairs to the next. Through shared memory, neighbours take one load.
const uint PAIR_GAP = KNOWN_LAYOUT != 0 ? 2 * THREADS_PER_ROW : 2;

uint pair_row(uint r) { return r * ROWS_AT_ONCE + lane / THREADS_PER_ROW; }
uint pair_column(uint p) { return p * PAIR_GAP + lane % THREADS_PER_ROW * (KNOWN_LAYOUT != 0 ? 2 : 2 * MY_PAIRS); }

struct Pairs {
    vec2 at[MY_ROWS][MY_PAIRS];
};

#if KNOWN_LAYOUT
Pairs pairs_of(Accumulator matrix) {
    Pairs pairs;
    [[unroll]] for (uint n = 0; n < 4; n++) pairs.at[n / 2][n % 2] = vec2(matrix[2 * n], matrix[2 * n + 1]);
    return pairs;
}

void pairs_of(Accumulator matrices[KEY_STEPS], out Pairs pairs[KEY_STEPS]) {
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) pairs[s] = pairs_of(matrices[s]);
}

#define pairs_at(matrices, step) pairs_of(matrices[step])

uvec4 packed_pairs(Pairs pairs) {
    uvec4 words;
    [[unroll]] for (uint n = 0; n < 4; n++) words[n] = packFloat2x16(f16vec2(pairs.at[n / 2][n % 2]));
    return words;
}

FragmentA fragment_a(Pairs pairs) { return fragment_a(packed_pairs(pairs)); }

// A matrix that outlasts a loop. Without `hidden_zero` the compiler keeps its floats, and rounds them at every use.
#define Kept uvec4
#define keep_at(kept, step, pairs) kept[step] = packed_pairs(pairs) ^ hidden_zero

// A factor for each row, as a factor for each element that this thread holds.
void spread_over_rows(float factors[MY_ROWS], out float held[FRAGMENT_LEN]) {
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) held[i] = factors[i / 4];
}
#else
// NVIDIA's compiler leaves a loop with `subgroup_sync` rolled, and keeps in memory the arrays that it indexes. So a
// tile's matrices pass all at once, each in a slot, and the other loops pick their matrix by comparisons.
const uint SLOT_WORDS = MMA_DIM * MMA_DIM;
shared uvec4 passing[SUBGROUPS * KEY_STEPS * SLOT_WORDS / 4];
shared float passing_factors[SUBGROUPS * MMA_DIM];

uint slot_start(uint slot) { return (my_subgroup * KEY_STEPS + slot) * SLOT_WORDS; }

void put_sums(uint slot, Accumulator matrix) { STORE_SUMS(matrix, passing, slot_start(slot) / 4, MMA_DIM / 4, ROW_MAJOR); }

Pairs get_pairs(uint slot) {
    Pairs pairs;
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uvec4 quad = passing[(slot_start(slot) + pair_row(n / MY_PAIRS) * MMA_DIM + pair_column(0)) / 4];
        bool is_second = MY_PAIRS == 1 ? lane % 2 == 1 : n % MY_PAIRS == 1;
        pairs.at[n / MY_PAIRS][n % MY_PAIRS] = uintBitsToFloat(is_second ? quad.zw : quad.xy);
    }
    return pairs;
}

void put_pairs(uint slot, Pairs pairs) {
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uint first = pair_row(n / MY_PAIRS) * MMA_DIM + pair_column(n % MY_PAIRS);
        WORD(passing, slot_start(slot) + first / 2) = packFloat2x16(f16vec2(pairs.at[n / MY_PAIRS][n % MY_PAIRS]));
    }
}

FragmentA received(uint slot) {
    FragmentA matrix;
    LOAD_A(matrix, passing, slot_start(slot) / 4, MMA_DIM / 8, ROW_MAJOR);
    return matrix;
}

void pairs_of(Accumulator matrices[KEY_STEPS], out Pairs pairs[KEY_STEPS]) {
    subgroup_sync();
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) put_sums(s, matrices[s]);
    subgroup_sync();
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) pairs[s] = get_pairs(s);
}

// Puts each where `received` finds it.
void send(Pairs pairs[KEY_STEPS]) {
    subgroup_sync();
    [[unroll]] for (uint s = 0; s < KEY_STEPS; s++) put_pairs(s, pairs[s]);
    subgroup_sync();
}

Pairs pairs_at(Accumulator matrices[V_STEPS], uint step) {
    Accumulator picked = matrices[0];
    [[unroll]] for (uint n = 1; n < V_STEPS; n++) {
        if (n == step) picked = matrices[n];
    }
    subgroup_sync();
    put_sums(0, picked);
    subgroup_sync();
    return get_pairs(0);
}

#define Kept FragmentA
FragmentA fragment_a(Kept matrix) { return matrix; }

void keep_at(inout Kept kept[K_STEPS], uint step, Pairs pairs) {
    subgroup_sync();
    put_pairs(0, pairs);
    subgroup_sync();
    FragmentA matrix = received(0);
    [[unroll]] for (uint n = 0; n < K_STEPS; n++) {
        if (n == step) kept[n] = matrix;
    }
}

// Since its last call there has been a `subgroup_sync`.
void spread_over_rows(float factors[MY_ROWS], out float held[FRAGMENT_LEN]) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        if (lane % THREADS_PER_ROW == 0) passing_factors[my_subgroup * MMA_DIM + pair_row(r)] = factors[r];
    }
    subgroup_sync();
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) held[i] = passing_factors[my_subgroup * MMA_DIM + fragment_at(i).x];
}
#endif
