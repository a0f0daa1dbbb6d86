// Adds up, in their order, the K-splits that simt.comp has cut each sum into, and finishes the result. A thread takes
// one.
#include "matmul/operands.glsl"
#include "matmul/split_k.glsl"

void main() {
    if (global_thread >= thread_count) return;
    uint column = global_thread, row = divmod(column, dst.ne.x);
    uvec3 place = nth_row(dst.ne, column);
    Operands extras = fetch_extras(rows_of(place), row);
    // The matmul, the gate's, and the input's squares.
    vec3 totals = vec3(0);
    [[unroll]] for (uint k_split = 0; k_split < K_SPLITS; k_split++) {
        [[unroll]] for (uint m = 0; m < MATRICES; m++) totals[m] += load_f32(partial_sum(k_split, column, m, row));
        if (NORM != 0) totals.z += load_f32(partial_squares(k_split, column));
    }
    totals *= norm_factor(totals.z);
    store(dst, uvec4(row, place), finished(totals.x, totals[MATRICES - 1], extras));
}
