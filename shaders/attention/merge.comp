// Split-KV: joins what several workgroups made of one row. Each of SLOTS slots first joins every SLOTS-th split.
#include "attention/results.glsl"
#include "attention/join.glsl"

// KV splits whose loads are in flight together.
const uint BATCH = 4;

void main() {
    uint row = group / (DV / SPAN), first_column = group % (DV / SPAN) * SPAN;
    for (uint n = thread; n < SLOTS * QUADS; n += WORKGROUP) {
        uint slot = n / QUADS, quad = n % QUADS;
        vec2 total = vec2(NO_MAX, 0);
        vec4 values = vec4(0);
        for (uint first = slot; first < kv_splits; first += BATCH * SLOTS) {
            vec2 their_totals[BATCH];
            vec4 their_values[BATCH];
            [[unroll]] for (uint i = 0; i < BATCH; i++) {
                uint nth = row * kv_splits + min(first + i * SLOTS, kv_splits - 1);
                their_totals[i] = uintBitsToFloat(load_u32x2(advance(totals, nth, 8)));
                their_values[i] = load_f32x4(advance(advance(partials, nth, 4 * DV), 4 * first_column + 16 * quad));
            }
            [[unroll]] for (uint i = 0; i < BATCH; i++) {
                float max_score = max(total.x, their_totals[i].x);
                vec2 weights = exp2(vec2(total.x, their_totals[i].x) - max_score) * vec2(1, first + i * SLOTS < kv_splits);
                weights.y *= their_totals[i].y;
                total = vec2(max_score, weights.x * total.y + weights.y);
                values = weights.x * values + weights.y * their_values[i];
            }
        }
        slot_values[slot][0][quad] = values;
        if (quad == 0) slot_totals[slot][0] = total;
    }
    join_slots(nth_row(dst.ne, row), first_column, 0);
}
