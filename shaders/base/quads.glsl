// Loads and stores of the four columns of a `Cursor` at once.
#ifndef QUADS_GLSL
#define QUADS_GLSL

#include "base/cursor.glsl"

uvec4 columns(Cursor cursor) { return cursor.first + uvec4(0, 1, 2, 3) * cursor.step; }
bvec4 inside(Cursor cursor) { return lessThan(QUADS != 0 ? uvec4(cursor.first) : columns(cursor), uvec4(cursor.end)); }
Cursor in_row(Cursor cursor, uvec3 row) { return Cursor(row, cursor.first, cursor.step, cursor.end); }

// Any four columns of a row; zero where `wanted` is false.
vec4 gather(Tensor t, Addr row, uvec4 at, bvec4 wanted) {
    vec4 values = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (wanted[i]) values[i] = load(t, row, at[i]);
    }
    return values;
}

// Zero past the end of the row.
vec4 load(Tensor t, Cursor cursor) {
    Addr row = row_of(t, cursor.row);
#if QUADS
    if (t.type == TYPE_F16 || t.type == TYPE_BF16) {
        uvec2 bits = uvec2(0);
        if (cursor.first < cursor.end) bits = load_u32x2(advance(row, cursor.first, 2));
        if (t.type == TYPE_F16) return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
        return uintBitsToFloat(uvec4(bits.x << 16, bits.x & 0xffff0000u, bits.y << 16, bits.y & 0xffff0000u));
    }
    vec4 values = vec4(0);
    if (cursor.first < cursor.end) values = load_f32x4(advance(row, cursor.first, 4));
    return values;
#else
    return gather(t, row, columns(cursor), inside(cursor));
#endif
}

void store(Tensor t, Cursor cursor, vec4 values) {
    Addr row = row_of(t, cursor.row);
#if QUADS
    if (cursor.first >= cursor.end) return;
    if (t.type == TYPE_F16) {
        store_u32x2(advance(row, cursor.first, 2), uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw)));
    } else if (t.type == TYPE_BF16) {
        uvec2 even = uvec2(to_bf16(values.x), to_bf16(values.z)), odd = uvec2(to_bf16(values.y), to_bf16(values.w));
        store_u32x2(advance(row, cursor.first, 2), even | odd << 16);
    } else {
        store_f32x4(advance(row, cursor.first, 4), values);
    }
#else
    uvec4 at = columns(cursor);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (at[i] < cursor.end) store(t, row, at[i], values[i]);
    }
#endif
}

float sum_of(vec4 values) { return (values.x + values.y) + (values.z + values.w); }
float max_of(vec4 values) { return max(max(values.x, values.y), max(values.z, values.w)); }

#endif
