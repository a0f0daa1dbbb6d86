// What a block decoder provides, and what it may use. Block layouts and codebooks are ggml's.
//
// A row is read in units, and a unit decodes to runs of 16 neighbouring elements. One thread takes one unit, and
// neighbouring threads take neighbouring units, so a unit is whatever makes their loads wide and close together.
// A decoder's file is included with Q(name) adding a prefix, Q_TYPE its type, and Q_ALIGN a power of two up to 16
// that divides the address of every row. Q(RUNS) is the runs in a unit, from the type's row in src/quant.rs: 2 or 4,
// and never more than one block. The file may be included twice under different prefixes. It defines:
//
//   struct Q(Unit)                               the unit's bytes
//   Q(Unit) Q(fetch)(Addr row, uint unit)        only loads: kernels call it early, and arithmetic would wait for them
//   uint Q(run_index)(uint unit, uint run)       where a run lies in the row, counted in runs
//   Run Q(decode)(Q(Unit) bytes, uint unit, uint run)      `run` is nearly always a constant after unrolling
//   Run Q(raw)(Q(Unit) bytes, uint unit, uint run)         in its place, with `#define Q_NIBBLES`: the bytes keep both
//                                                nibbles, and the second half of the runs mean the high ones
//   const bool Q(HAS_BIAS)                       whether any run's bias is other than zero
//   #define Q_F16_SCALE                           optional: a power of two that makes every scale and bias a multiple
//                                                of f16's smallest number, where they are not already
//   void Q(prepare)()                            optional, with `#define Q_PREPARES`: fills tables in shared memory
//
// quant/derived.glsl builds the rest from these.
#ifndef QUANT_INTERFACE_GLSL
#define QUANT_INTERFACE_GLSL

const uint RUN = 16;

// A matrix kernel rounds a run's scale and bias to f16, so a decoder may make them in f16 while this holds.
bool wants_f16_factors = true;

// Element i is scale * (signed byte i of q) + bias.
struct Run {
    uvec4 q;
    float scale;
    float bias;
};

// The same elements, multiplied out.
struct Floats {
    vec4 quad[RUN / 4];
};

vec4 signed_bytes(uint word) {
    int bits = int(word);
    return vec4(bitfieldExtract(bits, 0, 8), bitfieldExtract(bits, 8, 8), bitfieldExtract(bits, 16, 8), bits >> 24);
}

uint byte_of(uint word, uint index) { return (word >> (8 * index)) & 0xff; }

// Four bits, as the lowest bit of each of four bytes.
uint spread_bits(uint nibble) { return ((nibble & 0xf) * 0x00204081u) & 0x01010101u; }

// (bits & keep) ^ flip in one instruction, which has room for one constant: so `flip` is made to look like a variable.
uint mask_and_flip(uint bits, uint keep, uint flip) { return (bits & keep) ^ (flip + hidden_zero); }

// A run from the low or the high nibbles of 16 bytes. High ones are not shifted down: as signed bytes with the top
// bit flipped, they are 16 * (nibble - 8).
// A kernel that needs both runs of a block to have the same factors defines EQUAL_FACTORS, and pays for the shift.
Run nibble_run(Run raw, bool high) {
#ifdef EQUAL_FACTORS
    return Run((high ? raw.q >> 4 : raw.q) & 0x0f0f0f0fu, raw.scale, raw.bias);
#endif
    if (!high) return Run(raw.q & 0x0f0f0f0fu, raw.scale, raw.bias);
    [[unroll]] for (uint i = 0; i < 4; i++) raw.q[i] = mask_and_flip(raw.q[i], 0xf0f0f0f0u, 0x80808080u);
    return Run(raw.q, raw.scale * (1.0 / 16.0), fma(8.0, raw.scale, raw.bias));
}

#include "quant/fetch.glsl"

#endif
