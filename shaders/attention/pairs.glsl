// Moves between cooperative matrices and a layout that a softmax can work in: four neighbouring threads share a row,
// and each holds every fourth pair of it. With KNOWN_LAYOUT the matrices are in that layout already.

const uint SHARERS = 4;
const uint ROWS_AT_ONCE = SUBGROUP / SHARERS;
const uint MY_ROWS = SIDE / ROWS_AT_ONCE;
const uint MY_PAIRS = SIDE / 2 / SHARERS;

uint pair_row(uint r) { return r * ROWS_AT_ONCE + lane / SHARERS; }
uint pair_column(uint p) { return 2 * (p * SHARERS + lane % SHARERS); }

struct Pairs {
    vec2 at[MY_ROWS][MY_PAIRS];
};

#if KNOWN_LAYOUT
Pairs pairs_of(Sums matrix) {
    Pairs pairs;
    [[unroll]] for (uint n = 0; n < 4; n++) pairs.at[n / 2][n % 2] = vec2(matrix[2 * n], matrix[2 * n + 1]);
    return pairs;
}

Left left_of(Pairs pairs) {
    return left_of(f16vec2(pairs.at[0][0]), f16vec2(pairs.at[0][1]), f16vec2(pairs.at[1][0]), f16vec2(pairs.at[1][1]));
}

// A matrix that outlasts a loop. Without `hidden_zero` the compiler keeps its floats, and rounds them at every use.
#define Kept uvec4

Kept keep(Pairs pairs) {
    Kept words;
    [[unroll]] for (uint n = 0; n < 4; n++) words[n] = packFloat2x16(f16vec2(pairs.at[n / 2][n % 2])) ^ hidden_zero;
    return words;
}

Left left_of(Kept words) {
    return left_of(unpackFloat2x16(words.x), unpackFloat2x16(words.y), unpackFloat2x16(words.z), unpackFloat2x16(words.w));
}

// A factor for each row, as a factor for each element that this thread holds.
void spread_over_rows(float factors[MY_ROWS], out float held[HELD]) {
    [[unroll]] for (uint i = 0; i < HELD; i++) held[i] = factors[i / 4];
}
#else
shared vec4 passing_sums[SUBGROUPS * SIDE * SIDE / 4];
shared uvec4 passing_halves[SUBGROUPS * SIDE * SIDE / 8];

Pairs pairs_of(Sums matrix) {
    uint base = my_subgroup * SIDE * SIDE;
    subgroup_sync();
    coopMatStore(matrix, passing_sums, base / 4, SIDE / 4, ROW_MAJOR);
    subgroup_sync();
    Pairs pairs;
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uint first = base + pair_row(n / MY_PAIRS) * SIDE + pair_column(n % MY_PAIRS);
        pairs.at[n / MY_PAIRS][n % MY_PAIRS] = vec2(WORD(passing_sums, first), WORD(passing_sums, first + 1));
    }
    return pairs;
}

Left left_of(Pairs pairs) {
    uint base = my_subgroup * SIDE * SIDE / 2;
    subgroup_sync();
    [[unroll]] for (uint n = 0; n < MY_ROWS * MY_PAIRS; n++) {
        uint first = pair_row(n / MY_PAIRS) * SIDE + pair_column(n % MY_PAIRS);
        WORD(passing_halves, base + first / 2) = packFloat2x16(f16vec2(pairs.at[n / MY_PAIRS][n % MY_PAIRS]));
    }
    subgroup_sync();
    Left matrix;
    coopMatLoad(matrix, passing_halves, base / 4, SIDE / 8, ROW_MAJOR);
    return matrix;
}

#define Kept Left
Kept keep(Pairs pairs) { return left_of(pairs); }
Left left_of(Kept matrix) { return matrix; }

void spread_over_rows(float factors[MY_ROWS], out float held[HELD]) {
    uint base = my_subgroup * SIDE * SIDE;
    subgroup_sync();
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        if (lane % SHARERS == 0) WORD(passing_sums, base + pair_row(r)) = factors[r];
    }
    subgroup_sync();
    [[unroll]] for (uint i = 0; i < HELD; i++) held[i] = WORD(passing_sums, base + held_at(i).x);
}
#endif
