// Each pixel sums its part of the gradients of the windows that hold it.
#include "vision/pool.glsl"

#if AVERAGE
float cursor_of(uvec4 at, uvec2 pooled, float gradient) { return gradient / (float(window.x) * float(window.y)); }
#else
// All of it goes to the first of the largest pixels.
float cursor_of(uvec4 at, uvec2 pooled, float gradient) {
    Box box = box_of(pooled, image.ne.xy);
    float largest = LOWEST;
    bool mine = false;
    for (uint y = box.first.y; y < box.end.y; y++) {
        for (uint x = box.first.x; x < box.end.x; x++) {
            float pixel = load(image, uvec4(x, y, at.zw));
            if (pixel <= largest) continue;
            largest = pixel;
            mine = uvec2(x, y) == at.xy;
        }
    }
    return mine ? gradient : 0;
}
#endif

float value(uvec4 at) {
    ivec2 padded = ivec2(at.xy + padding.xy);
    if (any(lessThan(padded, ivec2(0)))) return 0;
    uvec2 first = uvec2(max(padded - ivec2(window.xy) + ivec2(stride.xy), 0)) / stride.xy;
    uvec2 end = min(uvec2(padded) / stride.xy + 1, gradients.ne.xy);
    float sum = 0;
    for (uint y = first.y; y < end.y; y++) {
        for (uint x = first.x; x < end.x; x++) sum += cursor_of(at, uvec2(x, y), load(gradients, uvec4(x, y, at.zw)));
    }
    return sum;
}

#include "base/map.glsl"
