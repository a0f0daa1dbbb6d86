// Moves between cooperative matrices and a layout that a softmax can work in: four neighbouring threads share a row,
// and each holds every fourth pair of it. With KNOWN_LAYOUT the matrices are in that layout already.

const uint THREADS_PER_ROW = 4;
const uint ROWS_AT_ONCE = SUBGROUP / THREADS_PER_ROW;
const uint MY_ROWS = MMA_DIM / ROWS_AT_ONCE;
const uint MY_PAIRS = MMA_DIM / 2 / THREADS_PER_ROW;

uint pair_row(uint r) { return r * ROWS_AT_ONCE + lane / THREADS_PER_ROW; }
uint pair_column(uint p) { return 2 * (p * THREADS_PER_ROW + lane % THREADS_PER_ROW); }

struct Pairs {
    vec2 at[MY_ROWS][MY_PAIRS];
};

#if KNOWN_LAYOUT
Pairs pairs_of(Accumulator matrix) {
    Pairs pairs;
    [[unroll]] for (uint n = 0; n < 4; n++) pairs.at[n / 2][n % 2] = vec2(matrix[2 * n], matrix[2 * n + 1]);
    return pairs;
}

FragmentA fragment_a(Pairs pairs) {
    return fragment_a(f16vec2(pairs.at[0][0]), f16vec2(pairs.at[0][1]), f16vec2(pairs.at[1][0]), f16vec2(pairs.at[1][1]));
}

// A matrix that outlasts a loop. Without `hidden_zero` the compiler keeps its floats, and rounds them at every use.
#define Kept uvec4

Kept keep(Pairs pairs) {
    Kept words;
    [[unroll]] for (uint n = 0; n < 4; n++) words[n] = packFloat2x16(f16vec2(pairs.at[n / 2][n % 2])) ^ hidden_zero;
    return words;
}

FragmentA fragment_a(Kept words) {
    return fragment_a(unpackFloat2x16(words.x), unpackFloat2x16(words.y), unpackFloat2x16(words.z), unpackFloat2x16(words.w));
}

// A factor for each row, as a factor for each element that this thread holds.
void spread_over_rows(float factors[MY_ROWS], out float held[FRAGMENT_LEN]) {
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) held[i] = factors[i / 4];
}
#else
shared vec4 passing_sums[SUBGROUPS * MMA_DIM * MMA_DIM / 4];
shared uvec4 passing_f16[SUBGROUPS * MMA_DIM * MMA_DIM / 8];

Pairs pairs_of(Accumulator matrix) {
    uint base = my_subgroup * MMA_DIM * MMA_DIM;
    subgroup_sync();
    coopMatStore(matrix, passing_sums, base / 4, MMA_DIM / 4, ROW_MAJOR);
    subgroup_sync();
    Pairs pairs;
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uint first = base + pair_row(n / MY_PAIRS) * MMA_DIM + pair_column(n % MY_PAIRS);
        pairs.at[n / MY_PAIRS][n % MY_PAIRS] = vec2(WORD(passing_sums, first), WORD(passing_sums, first + 1));
    }
    return pairs;
}

FragmentA fragment_a(Pairs pairs) {
    uint base = my_subgroup * MMA_DIM * MMA_DIM / 2;
    subgroup_sync();
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uint first = pair_row(n / MY_PAIRS) * MMA_DIM + pair_column(n % MY_PAIRS);
        WORD(passing_f16, base + first / 2) = packFloat2x16(f16vec2(pairs.at[n / MY_PAIRS][n % MY_PAIRS]));
    }
    subgroup_sync();
    FragmentA matrix;
    coopMatLoad(matrix, passing_f16, base / 4, MMA_DIM / 8, ROW_MAJOR);
    return matrix;
}

#define Kept FragmentA
Kept keep(Pairs pairs) { return fragment_a(pairs); }
FragmentA fragment_a(Kept matrix) { return matrix; }

void spread_over_rows(float factors[MY_ROWS], out float held[FRAGMENT_LEN]) {
    uint base = my_subgroup * MMA_DIM * MMA_DIM;
    subgroup_sync();
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        if (lane % THREADS_PER_ROW == 0) WORD(passing_sums, base + pair_row(r)) = factors[r];
    }
    subgroup_sync();
    [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) held[i] = WORD(passing_sums, base + fragment_at(i).x);
}
#endif
