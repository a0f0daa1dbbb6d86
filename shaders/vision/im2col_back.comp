// Each pixel sums the gradients of the patches that it was copied into.

// Along one axis, the patch that has this pixel as this tap; or an index past every patch.
uint patch_of(uint axis, uint pixel, uint tap) {
    int start = int(pixel + padding[axis] - tap * dilation[axis]);
    return start >= 0 && uint(start) % stride[axis] == 0 ? uint(start) / stride[axis] : ~0u;
}

float value(uvec4 at) {
    float sum = 0;
    for (uint y = 0; y < window.y; y++) {
        uint row = patch_of(1, at.y, y);
        if (row >= patches.ne.z) continue;
        for (uint x = 0; x < window.x; x++) {
            uint column = patch_of(0, at.x, x);
            uint tap = (at.z * window.y + y) * window.x + x;
            if (column < patches.ne.y) sum += load(patches, uvec4(tap, column, row, at.w));
        }
    }
    return sum;
}

#include "base/map.glsl"
