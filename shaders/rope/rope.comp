// Rotary position embedding, after an optional RMS norm of each head, with an epilogue or stored straight into
// rows of a cache.
//
// `lanes` threads share a head, and each takes PAIRS pairs of it. A thread does the same pairs of HEADS heads, which
// turn by the same angles.
#include "base/rms.glsl"
#include "expr/epilogue.glsl"
#include "rope/angles.glsl"
#if NORM
#if LANE_GROUP == SUBGROUP
#define lane_group_sum subgroupAdd
#else
#include "base/lane_group.glsl"
#endif
#endif

void main() {
    uint nth_head = global_thread, lane = divmod(nth_head, lanes);
    uvec4 shape = uvec4(1, div_ceil(a.ne.y, HEADS), a.ne.zw);
    // Spare threads repeat the first head, as a norm's shuffles need them all, and store nothing.
    uvec3 place = nth_row(shape, global_thread < thread_count ? nth_head : 0);
    uvec3 target = place;
#if ROW_LIST
    target.y = load_index(row_list, uvec4(place.y, 0, 0, 0));
#endif

    uvec2 columns[PAIRS];
    vec2 turn[PAIRS], scales[PAIRS], values[HEADS][PAIRS];
    [[unroll]] for (uint i = 0; i < PAIRS; i++) {
        uint nth = min(lane + i * lanes, a.ne.x / 2 - 1);
        columns[i] = pair_columns(nth);
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            Addr row = row_of(a, uvec3(min(place.x * HEADS + h, a.ne.y - 1), place.yz));
            values[h][i] = vec2(load(a, row, columns[i].x), load(a, row, columns[i].y));
        }
#if NORM
        scales[i] = vec2(load_f32(advance(norm_weight, columns[i].x, 4)), load_f32(advance(norm_weight, columns[i].y, 4)));
#endif
        turn[i] = rotation(turns(nth) ? nth - first_pair : 0, place.y, a.ne.z);
    }

    [[unroll]] for (uint h = 0; h < HEADS; h++) {
#if NORM
        float squares = 0.0;
        [[unroll]] for (uint i = 0; i < PAIRS; i++) {
            if (lane + i * lanes < a.ne.x / 2) squares += mean_square_part(values[h][i], 1.0 / float(a.ne.x));
        }
        float factor = rms_factor(lane_group_sum(squares), eps);
        [[unroll]] for (uint i = 0; i < PAIRS; i++) values[h][i] = weighted(values[h][i], factor, scales[i]);
#endif
        target.x = place.x * HEADS + h;
        if (global_thread >= thread_count || target.x >= a.ne.y || target.y >= dst.ne.z) continue;
        Addr row = row_of(dst, target);
        [[unroll]] for (uint i = 0; i < PAIRS; i++) {
            uint nth = lane + i * lanes;
            if (nth >= a.ne.x / 2) continue;
            vec2 v = turns(nth) ? turned(values[h][i], turn[i]) : values[h][i];
            v = vec2(with_epilogue(v.x, uvec4(columns[i].x, target)), with_epilogue(v.y, uvec4(columns[i].y, target)));
            store(dst, row, columns[i].x, v.x);
            store(dst, row, columns[i].y, v.y);
        }
    }
}
