// Strided tensors. `type` is a constant in every pipeline, so the driver keeps one branch of each choice below.

struct Tensor {
    Addr data;
    uvec4 ne;
    // Zero along a dimension of one element.
    uvec4 nb;
    uint type;
};

float load_as(uint type, Addr p) {
    if (type == TYPE_F16) return load_f16(p);
    if (type == TYPE_BF16) return from_bf16(load_u16(p));
    if (type == TYPE_F8_E4M3) return from_f8_e4m3(load_u8(p));
    if (type == TYPE_I32) return float(int(load_u32(p)));
    return load_f32(p);
}

void store_as(uint type, Addr p, float value) {
    if (type == TYPE_F16) store_u16(p, to_f16(value));
    else if (type == TYPE_BF16) store_u16(p, to_bf16(value));
    else if (type == TYPE_I32) store_u32(p, uint(int(value)));
    else store_f32(p, value);
}

// The start of the row with these indexes along dimensions 1 to 3.
Addr row_of(Tensor t, uvec3 row) {
    return advance(advance(advance(t.data, row.z, t.nb.w), row.y, t.nb.z), row.x, t.nb.y);
}

// The indexes along dimensions 1 to 3 of the n-th row of a shape.
uvec3 nth_row(uvec4 ne, uint n) {
    // Most shapes are matrices, and a division costs as much as the rest of a simple kernel.
    if (n < ne.y) return uvec3(n, 0, 0);
    uint row = divmod(n, ne.y), plane = divmod(n, ne.z);
    return uvec3(row, plane, n);
}

// An index into a dimension of `size` that repeats. It divides only where it must.
uint wrap(uint index, uint size) {
    if (index < size) return index;
    if (size == 1) return 0;
    return index % size;
}

// The row of `t` that lands on `row` when `t` repeats.
uvec3 repeated_row(Tensor t, uvec3 row) { return uvec3(wrap(row.x, t.ne.y), wrap(row.y, t.ne.z), wrap(row.z, t.ne.w)); }

// One packed row of f32, which serves for every row.
Tensor f32_row(Addr data) { return Tensor(data, uvec4(~0u, 1, 1, 1), uvec4(4, 0, 0, 0), TYPE_F32); }

Addr element_of(Tensor t, uvec4 at) { return advance(row_of(t, at.yzw), at.x, t.nb.x); }

float load(Tensor t, uvec4 at) { return load_as(t.type, element_of(t, at)); }
float load(Tensor t, Addr row, uint column) { return load_as(t.type, advance(row, column, t.nb.x)); }
void store(Tensor t, uvec4 at, float value) { store_as(t.type, element_of(t, at), value); }
void store(Tensor t, Addr row, uint column, float value) { store_as(t.type, advance(row, column, t.nb.x), value); }

// An i32 or i64 index. One that is negative or past 32 bits comes back too large for any dimension: check it.
uint load_index(Tensor t, uvec4 at) {
    Addr p = element_of(t, at);
    return t.type == TYPE_I64 && load_u32(advance(p, 4)) != 0 ? ~0u : load_u32(p);
}
