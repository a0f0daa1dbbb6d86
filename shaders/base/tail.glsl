// Element-wise ops that follow a kernel's own, done before it stores: the shader's side of `ops::basic::tail`.
// There are LINKS of them. Link n does the op LINKn with what the function FETCHn makes of `operandn`.
#include "base/quads.glsl"

#if LINKS
#include "base/activation.glsl"

vec4 constants(uvec4 words, Cursor cursor) { return uintBitsToFloat(words); }
vec4 whole_row(Tensor t, Cursor cursor) { return load(t, in_row(cursor, repeated_row(t, cursor.row))); }
vec4 one_value(Tensor t, Cursor cursor) { return vec4(load(t, uvec4(0, repeated_row(t, cursor.row)))); }

vec4 short_row(Tensor t, Cursor cursor) {
    uvec4 at = columns(cursor);
    [[unroll]] for (uint i = 0; i < 4; i++) at[i] = wrap(at[i], t.ne.x);
    return gather(t, row_of(t, repeated_row(t, cursor.row)), at, inside(cursor));
}

#if STRETCHED
// Each value serves `stretch` neighbouring columns: whole quads, with QUADS.
vec4 stretched_row(Tensor t, Cursor cursor) {
    Addr row = row_of(t, repeated_row(t, cursor.row));
    if (QUADS != 0) return vec4(load(t, row, min(cursor.first / stretch, t.ne.x - 1)));
    return gather(t, row, columns(cursor) / stretch, inside(cursor));
}
#endif

vec4 link(uint op, vec4 x, vec4 y) {
    if (op == OP_ADD) return x + y;
    if (op == OP_SUB) return x - y;
    if (op == OP_MUL) return x * y;
    if (op == OP_DIV) return x / y;
    return activate(op, x, y);
}
#endif

// What the links take, for kernels that start its loads early.
struct Operands {
    vec4 of[4];
};

Operands fetch_operands(Cursor cursor) {
    Operands operands;
#if LINKS > 0
    operands.of[0] = FETCH0(operand0, cursor);
#endif
#if LINKS > 1
    operands.of[1] = FETCH1(operand1, cursor);
#endif
#if LINKS > 2
    operands.of[2] = FETCH2(operand2, cursor);
#endif
#if LINKS > 3
    operands.of[3] = FETCH3(operand3, cursor);
#endif
    return operands;
}

vec4 with_tail(vec4 x, Operands operands) {
#if LINKS > 0
    x = link(LINK0, x, operands.of[0]);
#endif
#if LINKS > 1
    x = link(LINK1, x, operands.of[1]);
#endif
#if LINKS > 2
    x = link(LINK2, x, operands.of[2]);
#endif
#if LINKS > 3
    x = link(LINK3, x, operands.of[3]);
#endif
    return x;
}

vec4 with_tail(vec4 x, Cursor cursor) { return with_tail(x, fetch_operands(cursor)); }

// For kernels without QUADS.
float with_tail(float x, uvec4 at) { return with_tail(vec4(x), Cursor(at.yzw, at.x, 1, at.x + 1)).x; }
