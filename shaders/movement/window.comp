// dst = base, with piece put into or added to a window of it. Both are packed words, and a thread takes one.

void main() {
    if (global_thread >= thread_count) return;
    uint bits = load_u32(advance(base, global_thread, 4));
    uint rest = global_thread - window_start;
    uvec4 at;
    [[unroll]] for (int dim = 3; dim >= 0; dim--) {
        at[dim] = rest / window_steps[dim];
        rest -= at[dim] * window_steps[dim];
    }
    if (global_thread >= window_start && rest == 0 && all(lessThan(at, piece.ne))) {
        bits = ADDS != 0 ? floatBitsToUint(uintBitsToFloat(bits) + load(piece, at)) : load_u32(element_of(piece, at));
    }
    store_u32(advance(dst, global_thread, 4), bits);
}
