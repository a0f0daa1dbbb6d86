// Saves the initial states that a recurrence would replace before it has read them.
#include "recurrent/displaced.glsl"

void main() {
    uint sequence = group, first = divmod(sequence, div_ceil(len, WORKGROUP * PER_THREAD)) * WORKGROUP * PER_THREAD;
    uint id = load_index(ids, uvec4(sequence, 0, 0, 0));
    if (!is_displaced(id, sequence, ids.ne.x)) return;
    Addr from = advance(initial, id, state_bytes), to = advance(saved, sequence, state_bytes);
    // Loads that are in flight together.
    const uint BATCH = 16;
    for (uint done = 0; done < PER_THREAD; done += BATCH) {
        uint words[BATCH], nth = first + done * WORKGROUP + thread;
        [[unroll]] for (uint i = 0; i < BATCH; i++) words[i] = load_u32(advance(from, min(nth + i * WORKGROUP, len - 1), 4));
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            if (nth + i * WORKGROUP < len) store_u32(advance(to, nth + i * WORKGROUP, 4), words[i]);
        }
    }
}
