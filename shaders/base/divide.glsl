// Division by a number that is not a constant. Drivers' own takes several times as long, and stands between the start
// of most kernels and their first load.

// A reciprocal a little under 2^32 / by, refined by one step of Newton's method, leaves the quotient at most two short.
uint divide(uint n, uint by) {
    const float JUST_UNDER_2_32 = 4294963200.0;
    uint inverse = uint(JUST_UNDER_2_32 / float(by)), high, quotient, low;
    umulExtended(inverse, (0u - by) * inverse, high, low);
    umulExtended(n, inverse + high, quotient, low);
    uint rest = n - quotient * by;
    return quotient + (rest < by ? 0 : rest - by < by ? 1 : 2);
}

uvec2 divide(uvec2 n, uvec2 by) { return uvec2(divide(n.x, by.x), divide(n.y, by.y)); }

// Takes the last digit off `n`, written in base `by`.
uint divmod(inout uint n, uint by) {
    uint whole = n;
    n = divide(whole, by);
    return whole - n * by;
}

uint modulo(uint n, uint by) { return divmod(n, by); }
