// The whole of a linear recurrence. A head's state is rows of LEN numbers, and a token turns each row into the next
// and into one result. A lane group keeps ROWS rows in registers from the first token to the last. Tokens reach it
// through shared memory, STRETCH at a time, while the next stretch is already on its way from memory.
//
// After recurrent/rows.glsl, a kernel defines:
//
//   vec4 start(uint held, uint row, uint part)             a quad of the initial state; `held` counts the lane group's rows
//   vec4 vector_quad(uint which, uint token, uint column)  loads from one of the VECTORS that a head's rows share
//   vec4 row_numbers(uint token, uint row)                 loads what only this row needs
//   vec4 ready_vector(uint which, vec4 loaded), vec4 ready_numbers(vec4 loaded)      arithmetic on those, done once
//   float take(inout Parts state, uint held, Parts vectors[VECTORS], vec4 numbers)   this thread's part of the result
//   float result_scale
//
// Of a single token it may work out the first OWN_VECTORS itself, a column in each thread, and a part of the numbers:
//
//   void fetch_own()      float own_element(uint which, uint nth)      vec4 with_own(vec4 loaded)
//
// It defines RESULT_ROW(row) where the epilogue does not see a result's row and head as the recurrence does.
#include "expr/epilogue.glsl"

#ifndef RESULT_ROW
#define RESULT_ROW(row) uvec2(row, head)
#endif

const uint VECTOR_QUAD_COUNT = LANE_GROUP * PARTS;
const uint VECTOR_LOADS = (STRETCH * VECTOR_QUAD_COUNT + WORKGROUP - 1) / WORKGROUP;
const uint NUMBER_LOADS = (STRETCH * GROUP_ROWS + WORKGROUP - 1) / WORKGROUP;

shared vec4 staged_vectors[VECTORS][STRETCH * VECTOR_QUAD_COUNT];
shared vec4 staged_numbers[STRETCH * GROUP_ROWS];

vec4 coming_vectors[VECTORS][VECTOR_LOADS];
vec4 coming_numbers[NUMBER_LOADS];
Parts state[ROWS];

// Tokens and rows past the end repeat the last, and their results are dropped.
void fetch_stretch(uint first) {
#if OWN_VECTORS
    fetch_own();
#endif
    [[unroll]] for (uint i = 0; i < VECTOR_LOADS; i++) {
        uint slot = i * WORKGROUP + thread, token = min(first + slot / VECTOR_QUAD_COUNT, shape.z - 1);
        [[unroll]] for (uint which = OWN_VECTORS; which < VECTORS; which++) {
            coming_vectors[which][i] = vector_quad(which, token, 4 * (slot % VECTOR_QUAD_COUNT));
        }
    }
    [[unroll]] for (uint i = 0; i < NUMBER_LOADS; i++) {
        uint slot = i * WORKGROUP + thread, token = min(first + slot / GROUP_ROWS, shape.z - 1);
        coming_numbers[i] = row_numbers(token, min(group_row + slot % GROUP_ROWS, shape.x - 1));
    }
}

void stage_stretch() {
#if OWN_VECTORS
    [[unroll]] for (uint n = 0; n < OWN_VECTORS * OWN_LOADS; n++) {
        uint column = n % OWN_LOADS * WORKGROUP + thread;
        float element = column < LEN ? own_element(n / OWN_LOADS, n % OWN_LOADS) : 0.0;
        if (column < 4 * VECTOR_QUAD_COUNT) WORD(staged_vectors[n / OWN_LOADS], column) = element;
    }
    coming_numbers[0] = with_own(coming_numbers[0]);
#endif
    [[unroll]] for (uint i = 0; i < VECTOR_LOADS; i++) {
        uint slot = i * WORKGROUP + thread;
        [[unroll]] for (uint which = OWN_VECTORS; which < VECTORS; which++) {
            vec4 ready = ready_vector(which, coming_vectors[which][i]);
            if (slot < STRETCH * VECTOR_QUAD_COUNT) staged_vectors[which][slot] = ready;
        }
    }
    [[unroll]] for (uint i = 0; i < NUMBER_LOADS; i++) {
        uint slot = i * WORKGROUP + thread;
        if (slot < STRETCH * GROUP_ROWS) staged_numbers[slot] = ready_numbers(coming_numbers[i]);
    }
}

// This thread's part of one staged token.
struct Token {
    Parts vectors[VECTORS];
    vec4 numbers[ROWS];
};

Token staged_token(uint nth) {
    Token token;
    [[unroll]] for (uint which = 0; which < VECTORS; which++) {
        [[unroll]] for (uint part = 0; part < PARTS; part++) {
            token.vectors[which].quad[part] = staged_vectors[which][nth * VECTOR_QUAD_COUNT + part * LANE_GROUP + group_lane];
        }
    }
    [[unroll]] for (uint held = 0; held < ROWS; held++) {
        token.numbers[held] = staged_numbers[nth * GROUP_ROWS + lane_group_row + held];
    }
    return token;
}

Operands operands_of(uint token, uint held) {
    return fetch_operands(uvec4(RESULT_ROW(min(group_row + lane_group_row + held, shape.x - 1)), token, sequence));
}

void store_result(uint token, uint held, float sum, Operands operands) {
    uint row = group_row + lane_group_row + held;
    if (row < shape.x) store(VIEW(results), uvec4(row, head, token, sequence), epilogue(sum * result_scale, operands));
}

void store_state(uint age) {
    [[unroll]] for (uint held = 0; held < ROWS; held++) {
        uint row = group_row + lane_group_row + held;
        Addr to = row_of(VIEW(states), uvec3(row, head, age * shape.w + sequence));
        [[unroll]] for (uint part = 0; part < PARTS; part++) {
            uint column = part_column(part);
#if STATE_QUADS
            if (row < shape.x && column < LEN) store_f32x4(advance(to, 4 * column), state[held].quad[part]);
#else
            [[unroll]] for (uint i = 0; i < 4; i++) {
                if (row < shape.x && column + i < LEN) store(VIEW(states), to, column + i, state[held].quad[part][i]);
            }
#endif
        }
    }
}

// No token waits for a result, so a whole stretch's are summed together.
void take_stretch(uint first) {
    const uint RESULTS = STRETCH * ROWS;
    float sums[RESULTS + 1];
    Operands operands[(RESULTS + LANE_GROUP - 1) / LANE_GROUP];
#if EPILOGUE_OPERANDS
    [[unroll]] for (uint i = 0; i < operands.length(); i++) {
        uint result = min(i * LANE_GROUP + group_lane, RESULTS - 1);
        operands[i] = operands_of(first + result / ROWS, result % ROWS);
    }
#endif
    Token next = staged_token(0);
    [[unroll]] for (uint nth = 0; nth < STRETCH; nth++) {
        // Read a token ahead, so that the wait for shared memory is not part of the chain from token to token.
        Token token = next;
        if (nth + 1 < STRETCH) next = staged_token(nth + 1);
        [[unroll]] for (uint held = 0; held < ROWS; held++) {
            sums[nth * ROWS + held] = take(state[held], held, token.vectors, token.numbers[held]);
        }
    }
    LANE_GROUP_SUMS(sums, RESULTS)
    [[unroll]] for (uint i = 0; i < (RESULTS + LANE_GROUP - 1) / LANE_GROUP; i++) {
        uint result = i * LANE_GROUP + group_lane;
        if (result < RESULTS) store_result(first + result / ROWS, result % ROWS, sums[i], operands[i]);
    }
}

// A stretch that is short, or that has states to keep.
void take_singly(uint first) {
    uint count = min(shape.z - first, uint(STRETCH));
    [[dont_unroll]] for (uint nth = 0; nth < count; nth++) {
        Token token = staged_token(nth);
        [[unroll]] for (uint held = 0; held < ROWS; held++) {
            Operands operands = operands_of(first + nth, held);
            float sum = lane_group_sum(take(state[held], held, token.vectors, token.numbers[held]));
            if (group_lane == 0) store_result(first + nth, held, sum, operands);
        }
        uint age = shape.z - 1 - (first + nth);
        if (age > 0 && age < snapshots) store_state(age);
    }
}

void main() {
    if (shape.z > 0) fetch_stretch(0);
    [[unroll]] for (uint held = 0; held < ROWS; held++) {
        uint row = min(group_row + lane_group_row + held, shape.x - 1);
        [[unroll]] for (uint part = 0; part < PARTS; part++) state[held].quad[part] = start(held, row, part);
    }
    for (uint first = 0; first < shape.z; first += STRETCH) {
        uint left = shape.z - first;
        stage_stretch();
        barrier();
        if (left > STRETCH) fetch_stretch(first + STRETCH);
        if (UNROLLED != 0 && left >= STRETCH && (snapshots == 1 || left - STRETCH >= snapshots)) {
            take_stretch(first);
        } else {
            take_singly(first);
        }
        if (left > STRETCH) barrier();
    }
    store_state(0);
}
