// Device addresses, and loads and stores through them. Offsets are 32-bit; only products with strides are wider.

#if HAS_INT64
#define Addr uint64_t
Addr address(uint low, uint high) { return packUint2x32(uvec2(low, high)); }
uint low_bits(Addr p) { return uint(p); }
Addr advance(Addr p, uint bytes) { return p + bytes; }
Addr advance(Addr p, uint index, uint stride) { return p + uint64_t(index) * uint64_t(stride); }
Addr align_down(Addr p, uint alignment) { return p & ~uint64_t(alignment - 1); }
#else
#define Addr uvec2
Addr address(uint low, uint high) { return uvec2(low, high); }
uint low_bits(Addr p) { return p.x; }
Addr advance(Addr p, uint bytes) {
    uint carry;
    uint low = uaddCarry(p.x, bytes, carry);
    return uvec2(low, p.y + carry);
}
Addr advance(Addr p, uint index, uint stride) {
    uint high, low;
    umulExtended(index, stride, high, low);
    return advance(p, low) + uvec2(0, high);
}
Addr align_down(Addr p, uint alignment) { return uvec2(p.x & ~(alignment - 1), p.y); }
#endif

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Word { uint bits; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer Word2 { uvec2 bits; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Word4 { uvec4 bits; };

// Each needs an address that is a multiple of its size.
uint load_u32(Addr p) { return Word(p).bits; }
uvec2 load_u32x2(Addr p) { return Word2(p).bits; }
uvec4 load_u32x4(Addr p) { return Word4(p).bits; }
void store_u32(Addr p, uint bits) { Word(p).bits = bits; }
void store_u32x2(Addr p, uvec2 bits) { Word2(p).bits = bits; }
void store_u32x4(Addr p, uvec4 bits) { Word4(p).bits = bits; }

#if HAS_SMALL_STORAGE
layout(buffer_reference, std430, buffer_reference_align = 1) buffer Byte { uint8_t bits; };
layout(buffer_reference, std430, buffer_reference_align = 2) buffer Short { uint16_t bits; };
uint load_u8(Addr p) { return uint(Byte(p).bits); }
uint load_u16(Addr p) { return uint(Short(p).bits); }
void store_u8(Addr p, uint bits) { Byte(p).bits = uint8_t(bits); }
void store_u16(Addr p, uint bits) { Short(p).bits = uint16_t(bits); }
#else
uint load_part(Addr p, uint mask) { return (load_u32(align_down(p, 4)) >> (8 * (low_bits(p) & 3))) & mask; }
// Atomic, because other threads may be writing the rest of the word.
void store_part(Addr p, uint mask, uint bits) {
    uint shift = 8 * (low_bits(p) & 3);
    Word word = Word(align_down(p, 4));
    atomicAnd(word.bits, ~(mask << shift));
    atomicOr(word.bits, (bits & mask) << shift);
}
uint load_u8(Addr p) { return load_part(p, 0xff); }
uint load_u16(Addr p) { return load_part(p, 0xffff); }
void store_u8(Addr p, uint bits) { store_part(p, 0xff, bits); }
void store_u16(Addr p, uint bits) { store_part(p, 0xffff, bits); }
#endif

float from_f16(uint bits) { return unpackHalf2x16(bits).x; }
float from_bf16(uint bits) { return uintBitsToFloat(bits << 16); }
uint to_f16(float value) { return packHalf2x16(vec2(value, 0)); }

// Rounds to the nearest even, and keeps a NaN from rounding into an infinity.
uint to_bf16(float value) {
    const uint QUIET = 0x40;
    uint bits = floatBitsToUint(value);
    return (bits & 0x7fffffffu) > 0x7f800000u ? (bits >> 16) | QUIET : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// Four exponent bits biased by 7, and three of mantissa; all ones is NaN, and there is no infinity.
float from_f8_e4m3(uint bits) {
    const float F16_BIAS_GAP = 256.0;
    return (bits & 0x7f) == 0x7f ? NAN : from_f16(((bits & 0x80) << 8) | ((bits & 0x7f) << 7)) * F16_BIAS_GAP;
}

float load_f32(Addr p) { return uintBitsToFloat(load_u32(p)); }
float load_f16(Addr p) { return from_f16(load_u16(p)); }
vec4 load_f32x4(Addr p) { return uintBitsToFloat(load_u32x4(p)); }
void store_f32(Addr p, float value) { store_u32(p, floatBitsToUint(value)); }
void store_f32x4(Addr p, vec4 values) { store_u32x4(p, floatBitsToUint(values)); }
