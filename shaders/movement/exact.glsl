// Division and square roots that are rounded correctly, which a GPU's own are not. In a quantiser, one step of error
// would tip elements that lie on a tie.

const uint HIDDEN_BIT = 1u << 23;

float quotient(float a, float b) {
    float rough = a / b;
    uvec3 bits = floatBitsToUint(vec3(a, b, rough));
    uvec3 exponents = (bits >> 23) & 0xffu;
    if (any(lessThan(exponents, uvec3(2))) || any(greaterThan(exponents, uvec3(253)))) return rough;
    uint top = (bits.x & (HIDDEN_BIT - 1)) | HIDDEN_BIT, bottom = (bits.y & (HIDDEN_BIT - 1)) | HIDDEN_BIT;
    uint shift = top < bottom ? 24 : 23;
    uint digits = uint(float(top) / float(bottom) * float(1u << shift));
    // The remainder is small, so the low words of the products give it exactly.
    int rest = int((top << shift) - digits * bottom);
    int steps = int(floor(float(rest) / float(bottom)));
    digits += steps + int(2 * (rest - steps * int(bottom)) > int(bottom));
    return uintBitsToFloat((bits.z & 0x80000000u) | (((exponents.x - exponents.y + 149 - shift) << 23) + digits));
}

float inverse_or_zero(float scale) { return scale == 0.0 ? 0.0 : quotient(1.0, scale); }

float square_root(float a) {
    uint bits = floatBitsToUint(a), exponent = bits >> 23;
    if (exponent < 1 || exponent > 254) return sqrt(a);
    // The shift leaves an even exponent, and a whole number whose root has 24 bits.
    uint mantissa = (bits & (HIDDEN_BIT - 1)) | HIDDEN_BIT, shift = 24 - exponent % 2;
    int digits = int(sqrt(float(mantissa) * float(1u << shift)));
    // As in `quotient`, the low words give the remainder.
    digits += int(round(float(int(mantissa << shift) - digits * digits) / float(2 * digits)));
    int rest = int(mantissa << shift) - digits * digits;
    digits += int(rest > digits) - int(rest <= -digits);
    return uintBitsToFloat((((exponent + 148 - shift) / 2) << 23) + uint(digits));
}
