// `put_block` for each FORMAT: the lane group writes its block from the codes of all its threads. The files in quant/
// describe the layouts.

// One for each part, and one byte for each element.
shared uvec2 scale_codes[WORKGROUP];
shared uint element_codes[WORKGROUP * PART_QUADS];

// A plane holds `width` bits of every code, from bit `shift` up. The codes that share a byte are `span` apart.
struct Plane {
    uint shift, width, span;
};

uint first_code_in(Plane plane, uint byte) {
    return byte / plane.span * plane.span * (8 / plane.width) + byte % plane.span;
}

uvec2 codes_of_part(uint nth) { return scale_codes[thread - group_lane + nth]; }

void put_elements(uint offset, Plane plane) {
    const uint EACH_BYTE = 0x01010101u;
    for (uint word = group_lane; word < BLOCK_LEN * plane.width / 32; word += LANE_GROUP) {
        uint first = (thread - group_lane) * PART_QUADS + first_code_in(plane, 4 * word) / 4, bits = 0;
        for (uint i = 0; i < 8 / plane.width; i++) {
            uint codes = element_codes[first + i * plane.span / 4] >> plane.shift;
            bits |= (codes & (((1u << plane.width) - 1) * EACH_BYTE)) << (i * plane.width);
        }
        put32(offset + 4 * word, bits);
    }
}

void put_scales(uint offset, Plane plane) {
    if (group_lane >= LANE_GROUP * plane.width / 8) return;
    uint bits = 0;
    for (uint i = 0; i < 8 / plane.width; i++) {
        uint code = codes_of_part(first_code_in(plane, group_lane) + i * plane.span).x;
        bits |= bitfieldExtract(code, int(plane.shift), int(plane.width)) << (i * plane.width);
    }
    put8(offset + group_lane, bits);
}

#if FORMAT == TYPE_Q2_K
void put_block(vec2 factors) {
    const uint PAIRS = 16, FACTORS = 80;
    uvec2 codes = codes_of_part(group_lane);
    put8(group_lane, codes.x | (codes.y << 4));
    put_elements(PAIRS, Plane(0, 2, 32));
    put_half(FACTORS, factors.x);
    put_half(FACTORS + 2, factors.y);
}

#elif FORMAT == TYPE_Q3_K
void put_block(vec2 factors) {
    const uint PAIRS = 32, SCALE_NIBBLES = 96, SCALE_PAIRS = 104, FACTOR = 108;
    put_elements(0, Plane(2, 1, 32));
    put_elements(PAIRS, Plane(0, 2, 32));
    put_scales(SCALE_NIBBLES, Plane(0, 4, 8));
    put_scales(SCALE_PAIRS, Plane(4, 2, 4));
    put_half(FACTOR, factors.x);
}

#elif FORMAT == TYPE_Q4_K || FORMAT == TYPE_Q5_K
void put_block(vec2 factors) {
    const uint SCALES = 4, MINIMA = 8, LATE_NIBBLES = 12, HEAD = 16, TOP_BYTES = FORMAT == TYPE_Q5_K ? 32 : 0;
    put_half(0, factors.x);
    put_half(2, factors.y);
    if (group_lane < 4) {
        uvec2 late = codes_of_part(group_lane + 4), bytes = codes_of_part(group_lane) | (late >> 4 << 6);
        put8(SCALES + group_lane, bytes.x);
        put8(MINIMA + group_lane, bytes.y);
        put8(LATE_NIBBLES + group_lane, (late.x & 0xf) | (late.y << 4));
    }
    if (TOP_BYTES > 0) put_elements(HEAD, Plane(4, 1, 32));
    put_elements(HEAD + TOP_BYTES, Plane(0, 4, 32));
}

#elif FORMAT == TYPE_Q6_K
void put_block(vec2 factors) {
    const uint PAIRS = 128, SCALES = 192, FACTOR = 208;
    put_elements(0, Plane(0, 4, 64));
    put_elements(PAIRS, Plane(4, 2, 32));
    put8(SCALES + group_lane, codes_of_part(group_lane).x - uint(SCALE_REACH));
    put_half(FACTOR, factors.x);
}

#elif FORMAT == TYPE_IQ4_XS
void put_block(vec2 factors) {
    const uint SCALE_PAIRS = 2, SCALE_NIBBLES = 4, NIBBLES = 8;
    put_half(0, factors.x);
    put_scales(SCALE_PAIRS, Plane(4, 2, 1));
    put_scales(SCALE_NIBBLES, Plane(0, 4, 1));
    put_elements(NIBBLES, Plane(0, 4, 16));
}
#endif
