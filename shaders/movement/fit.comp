// Quantises to the formats with two levels of scales. A block is made of parts; each part has a small integer for a
// scale, in units of the block's f16 factor; and the scale is found by a search. Each thread takes one part.
//
// The candidates and their weights are those that ggml defines for each format. A near tie between two candidates
// decides every element of a part, so sums are `precise`, and run in the order of the elements.
#include "movement/quantiser.glsl"

const uint PART_LEN = BLOCK_LEN / LANE_GROUP, PART_QUADS = PART_LEN / 4;
vec4 part[PART_QUADS];

#define FOR_EACH_QUAD(i) [[unroll]] for (uint i = 0; i < PART_QUADS; i++)

float add_in_order(float sum, vec4 terms) {
    precise float total = sum + terms.x + terms.y + terms.z + terms.w;
    return total;
}

vec4 quotient(vec4 a, float b) { return vec4(quotient(a.x, b), quotient(a.y, b), quotient(a.z, b), quotient(a.w, b)); }

// The block's factors and this part's codes: first for the scale, then for the minimum where the format has one.
struct Scales {
    vec2 factors;
    uvec2 codes;
};

// Each defines `Scales choose_scales()`, and `uvec4 codes_of(vec4 values, Scales scales)`.
#if FORMAT == TYPE_Q2_K || FORMAT == TYPE_Q4_K || FORMAT == TYPE_Q5_K
#include "movement/fit/affine.glsl"
#else
#include "movement/fit/linear.glsl"
#endif
#include "movement/fit/layouts.glsl"

void main() {
    find_block();
    FOR_EACH_QUAD(i) part[i] = load_quad(src, source, group_lane * PART_LEN + 4 * i, QUADS != 0);
    Scales scales = choose_scales();
    scale_codes[thread] = scales.codes;
    FOR_EACH_QUAD(i) element_codes[thread * PART_QUADS + i] = pack_fields(codes_of(part[i], scales), 8);
    barrier();
    put_block(scales.factors);
}
