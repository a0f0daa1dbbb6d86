// Quantises to the formats whose scales follow from a formula. Each thread takes eight elements of its lane group's
// block.
#include "movement/quantiser.glsl"
#include "movement/encoders.glsl"

void main() {
    find_block();
    uint first = first_in_block();
    encode(load_quad(src, source, first, QUADS != 0), load_quad(src, source, first + SPAN / 2, QUADS != 0));
}
