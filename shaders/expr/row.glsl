// An expression with row-wise terms, of a row of `x` that some threads hold in registers: the shader's side of
// `Launch::prologue`. The kernel defines OWN_QUADS, the quads in a thread; `uint own_start(uint i)`, the first column
// of each, which may be past the row; and `row_sum` and `row_max`, which reduce a float over the row's threads.
// With SEGMENT, those terms are of that many columns at a time, and `segment_sum` reduces over the threads that hold those.
#include "base/activation.glsl"
#include "base/hadamard.glsl"
#include "base/rms.glsl"
#include "expr/quad_loads.glsl"

#define FOR_OWN_QUADS [[unroll]] for (uint i = 0; i < OWN_QUADS; i++)

// The input, and then the result, with zeros past the row.
vec4 own[OWN_QUADS];
vec4 operands[max(PROLOGUE_OPERANDS, 1)][OWN_QUADS];

Cursor own_cursor(uvec3 row, uint i) { return Cursor(row, own_start(i), 1, x.ne.x); }
vec4 in_row_or(float filler, vec4 values, uint i) { return mix(vec4(filler), values, inside(own_cursor(uvec3(0), i))); }

void scale_row(uint op, inout vec4 row[OWN_QUADS], float eps) {
    float squares = 0.0, inverse_len = op == OP_L2_NORM ? 1.0 : 1.0 / float(x.ne.x);
    FOR_OWN_QUADS squares += mean_square_part(in_row_or(0.0, row[i], i), inverse_len);
    squares = row_sum(squares);
    float factor = op == OP_L2_NORM ? l2_factor(squares, eps) : rms_factor(squares, eps);
    FOR_OWN_QUADS row[i] *= factor;
}

// The mean comes off before the squares are summed: taking it off afterwards would cancel.
void centre_row(inout vec4 row[OWN_QUADS]) {
    float sum = 0.0;
    FOR_OWN_QUADS sum += sum_of(in_row_or(0.0, row[i], i));
    float mean = row_sum(sum) / float(x.ne.x);
    FOR_OWN_QUADS row[i] -= mean;
}

void soft_max_row(inout vec4 row[OWN_QUADS]) {
    vec4 largest = vec4(-INFINITY), sums = vec4(0);
    FOR_OWN_QUADS {
        row[i] = in_row_or(-INFINITY, row[i], i);
        largest = max(largest, row[i]);
    }
    float max_score = row_max(max_of(largest));
    FOR_OWN_QUADS {
        row[i] = exp(row[i] - max_score);
        sums += row[i];
    }
    float factor = 1.0 / row_sum(sum_of(sums));
    FOR_OWN_QUADS row[i] *= factor;
}

#if SEGMENT
void transform_row(uint op, inout vec4 row[OWN_QUADS], vec4 parameters) {
    if (op == OP_MUL_MAT) {
        FOR_OWN_QUADS row[i] = hadamard(row[i], SEGMENT);
        FOR_EACH_GAP(1, min(SEGMENT / 4, SUBGROUP)) {
            FOR_OWN_QUADS row[i] = butterfly(row[i], subgroupShuffleXor(row[i], gap), thread & gap);
        }
        return;
    }
    FOR_OWN_QUADS {
        if (op == OP_NORM) row[i] -= segment_sum(sum_of(row[i])) / SEGMENT;
        float squares = segment_sum(mean_square_part(row[i], op == OP_L2_NORM ? 1.0 : 1.0 / SEGMENT));
        row[i] *= op == OP_L2_NORM ? l2_factor(squares, parameters.x) : rms_factor(squares, parameters.x);
    }
}
#else
void transform_row(uint op, inout vec4 row[OWN_QUADS], vec4 parameters) {
    if (op == OP_NORM) centre_row(row);
    if (op == OP_SOFT_MAX) soft_max_row(row);
    else scale_row(op, row, parameters.x);
}
#endif

// Only loads, so that a kernel can start its other loads before it waits for these.
void fetch_row(uvec3 row) {
#define FETCH_OWN(n, tensor, columns, wraps) operands[n][i] = columns(tensor, own_cursor(row, i));
    FOR_OWN_QUADS {
        own[i] = load(x, own_cursor(row, i));
        PROLOGUE_LOADS(FETCH_OWN)
    }
}

#define AT(value) value[i]
#define MAP(name, value) precise vec4 name[OWN_QUADS]; FOR_OWN_QUADS name[i] = value;
#define ROW(name, op, source, parameters) vec4 name[OWN_QUADS] = source; transform_row(op, name, parameters);
#define STORE(tensor, value) if (stores) FOR_OWN_QUADS store(tensor, own_cursor(row, i), value[i]);

// Where several groups of threads have the same row, only one `stores`.
void evaluate_row(uvec3 row, bool stores) {
    PROLOGUE_TERMS
    FOR_OWN_QUADS own[i] = in_row_or(0.0, PROLOGUE_RESULT[i], i);
}

#undef AT
#undef MAP
