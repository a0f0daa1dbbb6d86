// Quantises rows to signed bytes for the SIMT GEMM. A workgroup takes a row, and a thread takes a run of 16.
//
// `factors` gets each run's scale, which a pair of runs shares, and the sum of its values as quantised.
// `norms` gets the norm's factor for each row.
#extension GL_EXT_integer_dot_product : require
#include "base/reduce.glsl"
#include "matmul/operands.glsl"

// The largest magnitude, as bits: unlike a float maximum, theirs does not lose a NaN.
uint amax_bits(vec4 quad) {
    uvec4 bits = floatBitsToUint(quad) & 0x7fffffffu;
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

void main() {
    const uint RUN = 16;
    const float SMALLEST = 1e-37, BYTE_MAX = 127.0;
    Addr row = row_of(x, nth_row(x.ne, group));
    uint runs = x.ne.x / RUN;
    float squares = 0.0;
    for (uint run = thread; run < runs; run += WORKGROUP) {
        vec4 quads[RUN / 4];
        uint bits = 0;
        [[unroll]] for (uint i = 0; i < RUN / 4; i++) {
            vec4 raw = load_quad(x, row, run * RUN + 4 * i, WIDE != 0);
            squares += norm_part(raw);
            quads[i] = raw * norm_quad(run * RUN + 4 * i);
            bits = max(bits, amax_bits(quads[i]));
        }
        float amax = uintBitsToFloat(max(bits, subgroupShuffleXor(bits, 1)));
        uvec4 words;
        int total = 0;
        [[unroll]] for (uint i = 0; i < RUN / 4; i++) {
            words[i] = packSnorm4x8(quads[i] * (amax > SMALLEST ? 1.0 / amax : 0.0));
            total += dotPacked4x8EXT(int(words[i]), 0x01010101);
        }
        store_u32x4(advance(bytes, group * runs + run, 16), words);
        store_u32x2(advance(factors, group * runs + run, 8), floatBitsToUint(vec2(1, total) * (amax * (1.0 / BYTE_MAX))));
    }
#if NORM
    squares = group_sum(squares);
    if (thread == 0) store_f32(advance(norms, group, 4), norm_factor(squares));
#endif
}
