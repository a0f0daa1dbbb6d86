#ifndef UNRAVEL_GLSL
#define UNRAVEL_GLSL

// The indexes of the n-th element of a shape, whose last dimension may have any length.
uvec4 unravel(uint n, uvec3 shape) {
    uint row = n / shape.x;
    uint plane = row / shape.y;
    uint last = plane / shape.z;
    return uvec4(n - row * shape.x, row - plane * shape.y, plane - last * shape.z, last);
}

#endif
