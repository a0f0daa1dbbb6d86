// What comes before a quantised cache: each head's norm and rotation, the Hadamard transform of each TRANSFORM_LEN
// values, and the write to the cache. All but the transform are optional. A workgroup takes a head, and a thread a pair.
#if ROTATES
#include "rope/angles.glsl"
#endif
#if NORM
#include "base/reduce.glsl"
#include "base/rms.glsl"
#endif
#if QUANTISES
#include "movement/quantiser.glsl"
#include "movement/encoders.glsl"
#endif

shared float head[2 * WORKGROUP];

void load_head(uvec3 place) {
#if ROTATES
    uvec2 columns = pair_columns(thread);
    vec2 turn = rotation(turns(thread) ? thread - first_pair : 0, place.y, src.ne.z);
#else
    uvec2 columns = 2 * thread + uvec2(0, 1);
#endif
    vec2 pair = vec2(load(src, uvec4(columns.x, place)), load(src, uvec4(columns.y, place)));
#if NORM
    vec2 scales = vec2(load_f32(advance(norm_weight, 4 * columns.x)), load_f32(advance(norm_weight, 4 * columns.y)));
    pair = weighted(pair, rms_factor(group_sum(mean_square_part(pair, 0.5 / WORKGROUP)), eps), scales);
#endif
#if ROTATES
    if (turns(thread)) pair = turned(pair, turn);
#endif
    precise vec2 scaled = pair * inversesqrt(float(TRANSFORM_LEN));
    head[columns.x] = scaled.x, head[columns.y] = scaled.y;
}

vec4 head_quad(uint first) { return vec4(head[first], head[first + 1], head[first + 2], head[first + 3]); }

void main() {
    uvec3 place = nth_row(src.ne, group), target = place;
#if ROW_LIST
    target.y = load_index(row_list, uvec4(place.y, 0, 0, 0));
#endif
    load_head(place);
    barrier();
    FOR_EACH_GAP(1, TRANSFORM_LEN) {
        uint low = thread / gap * 2 * gap + thread % gap;
        vec2 both = vec2(head[low], head[low + gap]);
        head[low] = both.x + both.y, head[low + gap] = both.x - both.y;
        barrier();
    }
#if QUANTISES
    const uint BLOCKS = 2 * WORKGROUP / BLOCK_LEN;
    uint nth = thread / LANE_GROUP % BLOCKS, first = nth * BLOCK_LEN + first_in_block();
    wanted = thread < BLOCKS * LANE_GROUP && target.y < dst.ne.z;
    block = element_of(dst, uvec4(nth, target));
    encode(head_quad(first), head_quad(first + SPAN / 2));
#else
    if (target.y >= dst.ne.z) return;
    store(dst, uvec4(thread, target), head[thread]);
    store(dst, uvec4(WORKGROUP + thread, target), head[WORKGROUP + thread]);
#endif
}
