// What all matmul kernels share: reading the input, and finishing a result.
//
//   dst[row, column] = epilogue(w . x + biases, gate . x + gate_biases)
//
// where x may first be normalised and scaled by norm_weight. Only experts have biases.

// A kernel that never reads past the units of a row defines KEEPS_TO_UNITS, and past its quads KEEPS_TO_ROWS.
#if defined(KEEPS_TO_UNITS) && defined(WHOLE_UNITS) || defined(KEEPS_TO_ROWS)
const bool IN_RANGE = true;
#else
const bool IN_RANGE = false;
#endif

// Elements k to k + 3 of a row, with zeros past its end. `wide` says that rows are f32 in whole aligned quads.
vec4 load_quad(Tensor t, Addr row, uint k, bool wide) {
    vec4 quad = vec4(0);
    if (wide) {
        if (IN_RANGE || k < t.ne.x) quad = load_f32x4(advance(row, k, 4));
    } else {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (k + i < t.ne.x) quad[i] = load(t, row, k + i);
        }
    }
    return quad;
}

#ifdef NORM
#include "base/rms.glsl"
float inverse_len = 1.0 / float(x.ne.x);
// What kernels add up as `squares`.
float norm_part(vec4 quad) { return mean_square_part(quad, inverse_len); }
#if NORM
vec4 norm_quad(uint k) { return load_quad(Tensor(norm_weight, x.ne, uvec4(4), TYPE_F32), norm_weight, k, WIDE != 0); }
float norm_factor(float squares) { return rms_factor(squares, eps); }
#else
vec4 norm_quad(uint k) { return vec4(1); }
float norm_factor(float squares) { return 1.0; }
#endif
#endif

#ifdef GATED
#include "expr/epilogue.glsl"

// The mat-vec alone can sum over the choices of experts. It then sees to each one's bias and check.
#ifndef COMBINE
#define COMBINE 0
#endif
const uint MATRICES = GATED != 0 ? 2 : 1;

Rows rows_of(uvec3 column) { return rows_from(row_of(dst, column), column); }

// The expert that this workgroup multiplies by. A choice of -1 gives zeros, and any other unknown one NaN.
const uint SKIPPED = ~0u;
uint expert = 0;

// Takes note of the expert, and returns the plane of the weights to read.
uvec2 choose_expert(uint chosen) {
    expert = chosen;
    return uvec2(chosen < w.ne.z ? chosen : 0, 0);
}

// The n-th of the slots that group_tokens.comp lists, each a choice of a token. Whatever the list holds, it is a real one.
uint listed_slot(Addr list, uint nth) {
    uint last = dst.ne.z * dst.ne.w - 1;
    return min(load_u32(advance(list, min(nth, last), 4)), last);
}

float checked(float sum) { return EXPERTS == 0 || expert < w.ne.z ? sum : expert == SKIPPED ? 0.0 : NAN; }

float load_bias(Addr table, uint row) {
    return load_f32(advance(advance(table, expert < w.ne.z ? expert : 0, 4 * w.ne.y), row, 4));
}

// The epilogue's operands, which are at most two, and then the biases.
Operands with_biases(Operands extras, uint row) {
#if BIASED && !COMBINE
    extras.z = load_bias(biases, row);
#endif
#if BIASED && GATED
    extras.w = load_bias(gate_biases, row);
#endif
    return extras;
}

Operands fetch_extras(Rows rows, uint row) { return with_biases(fetch_operands(rows, row), row); }

float finished(float up, float gate_sum, Operands extras) {
#if !COMBINE
    if (BIASED != 0) up += extras.z, gate_sum += extras.w;
    up = checked(up);
    gate_sum = checked(gate_sum);
#endif
    return epilogue(up, gate_sum, extras);
}

// Where a batch's matrices start. `plane` counts along dimensions 2 and 3 of the weights.
void find_matrices(uvec2 plane, out Addr matrices[MATRICES]) {
    matrices[0] = row_of(w, uvec3(0, plane));
#if GATED
    matrices[1] = row_of(Tensor(gate, w.ne, w.nb, w.type), uvec3(0, plane));
#endif
}

// Neighbouring batches share a matrix where the weights have fewer.
uvec2 shared_plane(uvec2 batch) { return divide(batch, divide(dst.ne.zw, w.ne.zw)); }
#endif
