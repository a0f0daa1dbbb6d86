// A block of 17 to 34 bytes that was fetched whole, with `fetch_block`. Its fields share their loads, which cost more
// than the shifts that take them apart.
#ifndef BLOCK_GLSL
#define BLOCK_GLSL

// A block as its head, which is as many bytes as its alignment, and the words that follow.
struct Fields {
    uint head;
    uvec4 first, second;
};

Fields fields(Block fetched, uint alignment) {
    Block b = from_first_word(fetched);
    uint body = b.skew + alignment;
    return Fields(b.low.x >> (8 * b.skew), funnels(b.low, b.middle.x, body), funnels(b.middle, b.high.x, body));
}

#endif
