// `scales` and `inverse_scales` hold the bits of an f32 for each dimension: the result's length over the source's.

// The whole part of index / scale, as an exactly rounded f32 division gives it. A GPU's division may be a little off,
// which would pick the neighbouring pixel, so the estimate is checked in integers.
uint nearest(uint dim, uint index) {
    const uint MANTISSA_BITS = 23, BIAS = 127;
    uint mantissa = bitfieldInsert(scales[dim], 1, int(MANTISSA_BITS), 9);
    uint shift = BIAS + MANTISSA_BITS - (scales[dim] >> MANTISSA_BITS);
    uint guess = uint(float(index) * uintBitsToFloat(inverse_scales[dim]) + 0.5);
    // guess * scale - index, in units of the scale's last bit. Both terms wrap, but their difference is small.
    int excess = int(guess * mantissa - (shift < 32 ? index << shift : 0));
    // A quotient within half a last bit below the guess rounds up to it.
    int slack = int(mantissa >> (int(MANTISSA_BITS) + 1 - findMSB(max(guess, 1) - 1)));
    return min(excess > slack ? guess - 1 : guess, src.ne[dim] - 1);
}
