// What the nibbles of IQ4_NL and IQ4_XS stand for. The values are ggml's.
#ifndef IQ4_VALUES_GLSL
#define IQ4_VALUES_GLSL

const int IQ4_VALUES[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// By selects: threads that index a constant array differently would take turns.
uint iq4_byte(uint code) {
    int value = 0;
    [[unroll]] for (uint i = 0; i < 16; i++) value = code == i ? IQ4_VALUES[i] : value;
    return uint(value) & 0xff;
}

#endif
