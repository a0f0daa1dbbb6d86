// Joins SLOTS unfinished versions of HEADS neighbouring rows, in a fixed order, and stores SPAN values of each.

const uint QUADS = SPAN / 4;
shared vec4 slot_values[SLOTS][HEADS][QUADS];
shared vec2 slot_totals[SLOTS][HEADS];

void join_slots(uvec3 first_row, uint first_column, uint kv_split) {
    barrier();
    for (uint n = thread; n < HEADS * QUADS; n += WORKGROUP) {
        uint h = n / QUADS, quad = n % QUADS;
        float max_score = NO_MAX, sum = 0.0;
        [[unroll]] for (uint slot = 0; slot < SLOTS; slot++) max_score = max(max_score, slot_totals[slot][h].x);
        vec4 values = vec4(0);
        [[unroll]] for (uint slot = 0; slot < SLOTS; slot++) {
            float weight = exp2(slot_totals[slot][h].x - max_score);
            sum += weight * slot_totals[slot][h].y;
            values += weight * slot_values[slot][h][quad];
        }
        uvec3 row = first_row + uvec3(h, 0, 0);
        values *= finish_row(row, kv_split, vec2(max_score, sum), quad == 0);
        uint column = first_column + 4 * quad;
        Results results = results_of(row, kv_split, column);
        values = vec4(finish_pair(results, column, values.xy), finish_pair(results, column + 2, values.zw));
        store_pair(results, column, 0, values.xy);
        store_pair(results, column, 2, values.zw);
    }
}
