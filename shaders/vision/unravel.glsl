#ifndef UNRAVEL_GLSL
#define UNRAVEL_GLSL

// The indexes of the n-th element of a shape, whose last dimension may have any length.
uvec4 unravel(uint n, uvec3 shape) {
    uint x = divmod(n, shape.x);
    uint y = divmod(n, shape.y);
    uint z = divmod(n, shape.z);
    return uvec4(x, y, z, n);
}

#endif
