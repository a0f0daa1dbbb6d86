// Quantises to the formats whose scales follow from a formula. Each thread takes eight elements of its lane group's
// block.
#include "movement/quantiser.glsl"

// A byte of nibbles holds elements half a span apart, so a thread takes four from each half.
const bool IN_ORDER = FORMAT == TYPE_Q1_0 || FORMAT == TYPE_Q2_0 || FORMAT == TYPE_Q8_0;
const uint SPAN = IN_ORDER ? 8 : FORMAT == TYPE_NVFP4 ? 16 : 32;

#include "movement/encoders.glsl"

void main() {
    find_block();
    uint first = group_lane / (SPAN / 8) * SPAN + group_lane % (SPAN / 8) * 4;
    encode(load_quad(src, source, first, QUADS != 0), load_quad(src, source, first + SPAN / 2, QUADS != 0));
}
