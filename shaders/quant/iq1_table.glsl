// The codebook of IQ1_S and IQ1_M in shared memory. It stays packed: levels are already the values, offset by 1.
#include "quant/codebook.glsl"
#include "quant/codebooks/iq1.glsl"

#define Q_PREPARES
shared uint Q(table)[IQ1_CODEBOOK.length()];

void Q(prepare)() {
    for (uint i = thread; i < IQ1_CODEBOOK.length(); i += WORKGROUP) Q(table)[i] = IQ1_CODEBOOK[i];
    barrier();
}

// The entry with this low byte, and the low three bits of `top` above it.
uvec2 Q(levels)(uint low, uint top) { return eight_levels(Q(table)[low | ((top & 3) << 8)] >> (top & 4)); }
