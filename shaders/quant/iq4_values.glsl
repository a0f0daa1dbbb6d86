// What the nibbles of IQ4_NL and IQ4_XS stand for. The values are ggml's.
#ifndef IQ4_VALUES_GLSL
#define IQ4_VALUES_GLSL

const int IQ4_VALUES[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

#endif
