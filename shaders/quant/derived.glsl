// What kernels use of any decoder, float rows included:
//
//   Q(UNIT)                                        elements in a unit
//   Q(IS_FLOAT)                                    float rows have no Q(decode), and may end inside a unit
//   Q(HAS_NIBBLES)                                 where it is false, Q(raw) is Q(decode)
//   Q(F16_SCALE)                                    Q_F16_SCALE, or one
//   void Q(prepare)()                              every thread calls it once, before decoding
//   Q(Unit) Q(fetch)(Addr row, uint unit, uint len)    as Q(fetch), with zeros past a row's `len` elements
//   Floats Q(floats)(Q(Unit) bytes, uint unit, uint run)

const uint Q(UNIT) = Q(RUNS) * RUN;

#ifdef Q_F16_SCALE
const float Q(F16_SCALE) = Q_F16_SCALE;
#undef Q_F16_SCALE
#else
const float Q(F16_SCALE) = 1.0;
#endif

#ifdef Q_PREPARES
#undef Q_PREPARES
#else
void Q(prepare)() {}
#endif

#ifdef Q_IS_FLOAT
#undef Q_IS_FLOAT
const bool Q(IS_FLOAT) = true;
#else
const bool Q(IS_FLOAT) = false;

#ifdef Q_NIBBLES
#undef Q_NIBBLES
const bool Q(HAS_NIBBLES) = true;
Run Q(decode)(Q(Unit) bytes, uint unit, uint run) { return nibble_run(Q(raw)(bytes, unit, run), run >= Q(RUNS) / 2); }
#else
const bool Q(HAS_NIBBLES) = false;
Run Q(raw)(Q(Unit) bytes, uint unit, uint run) { return Q(decode)(bytes, unit, run); }
#endif

Q(Unit) Q(fetch)(Addr row, uint unit, uint len) { return Q(fetch)(row, unit); }

Floats Q(floats)(Q(Unit) bytes, uint unit, uint run) {
    Run decoded = Q(decode)(bytes, unit, run);
    Floats values;
    [[unroll]] for (uint i = 0; i < RUN / 4; i++) {
        values.quad[i] = decoded.scale * signed_bytes(decoded.q[i]) + decoded.bias;
    }
    return values;
}
#endif
