#ifndef ANGLE_GLSL
#define ANGLE_GLSL

// The same angle between -pi and pi, where Vulkan bounds the error of a sine. The first two parts of 2 pi are short,
// so their products are exact even on a device that does not fuse them.
float principal_angle(float x) {
    const vec3 TURN = vec3(6.28125, 1.9350051879882812e-3, 3.0199159819567e-7);
    const float TURNS_PER_RADIAN = 0.15915494;
    float turns = -roundEven(x * TURNS_PER_RADIAN);
    precise float angle = fma(turns, TURN.z, fma(turns, TURN.y, fma(turns, TURN.x, x)));
    return angle;
}

#endif
