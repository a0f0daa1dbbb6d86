// Up to four neighbouring elements, as raw bits and as numbers. Sizes and types are constants in every pipeline.
#ifndef CONVERT_GLSL
#define CONVERT_GLSL

uvec4 load_bytes(Addr p, uint size) {
    if (size == 16) return load_u32x4(p);
    if (size == 8) return uvec4(load_u32x2(p), 0, 0);
    return uvec4(size == 4 ? load_u32(p) : size == 2 ? load_u16(p) : load_u8(p), 0, 0, 0);
}

void store_bytes(Addr p, uint size, uvec4 bits) {
    if (size == 16) store_u32x4(p, bits);
    else if (size == 8) store_u32x2(p, bits.xy);
    else if (size == 4) store_u32(p, bits.x);
    else if (size == 2) store_u16(p, bits.x);
    else store_u8(p, bits.x);
}

// Rounds to the nearest even, and stops at the largest finite value.
uint to_f8_e4m3(float value) {
    const float LARGEST = 448.0, SMALLEST_NORMAL = 1.0 / 64.0, SUBNORMAL_STEPS = 512.0;
    const uint NOT_A_NUMBER = 0x7f, DROPPED_BITS = 20, BIAS_GAP = (127 - 7) << 3;
    uint bits = floatBitsToUint(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u) return NOT_A_NUMBER;
    float size = min(abs(value), LARGEST);
    uint wide = floatBitsToUint(size);
    uint rounded = (wide + (1u << (DROPPED_BITS - 1)) - 1 + ((wide >> DROPPED_BITS) & 1)) >> DROPPED_BITS;
    uint code = size < SMALLEST_NORMAL ? uint(nearest_even(size * SUBNORMAL_STEPS)) : rounded - BIAS_GAP;
    return ((bits >> 24) & 0x80) | code;
}

vec4 unpack_quad(uint type, uvec4 bits) {
    if (type == TYPE_F16) return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
    if (type == TYPE_BF16) return uintBitsToFloat(uvec4(bits.xy << 16, bits.xy & 0xffff0000u).xzyw);
    if (type == TYPE_I32) return vec4(ivec4(bits));
    if (type != TYPE_F8_E4M3) return uintBitsToFloat(bits);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = from_f8_e4m3((bits.x >> (8 * i)) & 0xff);
    return values;
}

uvec4 pack_quad(uint type, vec4 v) {
    if (type == TYPE_F16) return uvec4(to_f16(v.x) | (to_f16(v.y) << 16), to_f16(v.z) | (to_f16(v.w) << 16), 0, 0);
    if (type == TYPE_BF16) return uvec4(to_bf16(v.x) | (to_bf16(v.y) << 16), to_bf16(v.z) | (to_bf16(v.w) << 16), 0, 0);
    if (type == TYPE_I32) return uvec4(ivec4(v));
    if (type != TYPE_F8_E4M3) return floatBitsToUint(v);
    uint bytes = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) bytes |= to_f8_e4m3(v[i]) << (8 * i);
    return uvec4(bytes, 0, 0, 0);
}

// Elements `column` to `column + 3` of a row of floats. `aligned` promises that they make one aligned access.
vec4 load_quad(Tensor t, Addr row, uint column, bool aligned) {
    if (aligned) return unpack_quad(t.type, load_bytes(advance(row, column, t.nb.x), t.type == TYPE_F32 ? 16 : 8));
    return vec4(load(t, row, column), load(t, row, column + 1), load(t, row, column + 2), load(t, row, column + 3));
}

void store_quad(Tensor t, Addr row, uint column, bool aligned, vec4 values) {
    if (aligned) {
        store_bytes(advance(row, column, t.nb.x), t.type == TYPE_F32 ? 16 : 8, pack_quad(t.type, values));
    } else {
        [[unroll]] for (uint i = 0; i < 4; i++) store(t, row, column + i, values[i]);
    }
}

#endif
