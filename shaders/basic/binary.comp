// dst = a OPERATOR b, with b repeated to the shape of a.

float value(uvec4 at) {
    return load(a, at) OPERATOR load(b, REPEATS != 0 ? at % b.ne : at);
}

#include "base/map.glsl"
