// The order in which the matrix kernels take a row. No sum cares about it, as long as weights and input agree.
//
// Four threads share a row of weights, and take a unit each: a step. A slice is one run from each of the four, and a
// K-block is half of each of those runs. For quantised weights, each quad is in the order 0, 2, 1, 3.
const uint THREADS_PER_ROW = 4, OCTET = 8, K_BLOCK = THREADS_PER_ROW * OCTET;

// The element that belongs at this position. Those of a row's padding are past its end.
uint element_at(uint position) {
    uint k_block = position / K_BLOCK, slice = k_block / 2, unit = slice / w_RUNS * THREADS_PER_ROW + position % K_BLOCK / OCTET;
    return w_run_index(unit, slice % w_RUNS) * RUN + k_block % 2 * OCTET + position % OCTET;
}

// It is its own inverse.
vec4 in_order(vec4 quad) { return w_IS_FLOAT ? quad : quad.xzyw; }

// As the matrices take it.
uvec2 quad_operands(vec4 quad) {
    quad = in_order(quad);
#ifdef BF16_MATRICES
    return uvec2(to_bf16(quad.x) | to_bf16(quad.y) << 16, to_bf16(quad.z) | to_bf16(quad.w) << 16);
#else
    return uvec2(packHalf2x16(quad.xy), packHalf2x16(quad.zw));
#endif
}
