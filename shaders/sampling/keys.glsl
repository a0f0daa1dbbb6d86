// Unsigned keys that order as floats do. Both zeros share a key, and NaNs come last in either direction.

// Below the largest word, so that adding one to a key cannot wrap.
const uint PADDING_KEY = 0xfffffffeu;
const uint NAN_KEY = PADDING_KEY - 1;

uint key_of(float value, bool descending) {
    const uint SIGN = 0x80000000u, INFINITE = 0x7f800000u;
    uint bits = floatBitsToUint(value), size = bits & ~SIGN;
    if (size > INFINITE) return NAN_KEY;
    return (bits >= SIGN) != descending ? SIGN - size : SIGN + size;
}
