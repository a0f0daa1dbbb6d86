// The orthonormal Walsh-Hadamard transform, of a row whose quads are in neighbouring threads. For each bit of the column,
// the two values that differ in only that bit become their sum and their difference.

// The factor for a row of `len`, and the two bits within a quad.
vec4 hadamard(vec4 quad, uint len) {
    quad *= inversesqrt(float(len));
    quad = quad.xxzz + quad.yyww * vec4(1, -1, 1, -1);
    return quad.xyxy + quad.zwzw * vec4(1, 1, -1, -1);
}

// A further bit, which is `my_bit` in this thread's columns.
vec4 butterfly(vec4 mine, vec4 partner, uint my_bit) { return partner + (my_bit == 0 ? mine : -mine); }
