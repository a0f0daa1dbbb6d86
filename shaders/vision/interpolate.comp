// Resizes each plane with a filter. `centre` is where in a pixel its sample lies: 0.5, or 0 to align the corners.
#include "base/elements.glsl"
#include "vision/nearest.glsl"

#define BILINEAR 0
#define BICUBIC 1
#define ANTIALIASED 2

vec2 inverse_scale = uintBitsToFloat(inverse_scales.xy);

// Where a pixel of the result lies in the source. One correction gives the quotient all its bits.
vec2 position_of(uvec2 pixel) {
    vec2 point = vec2(pixel) + centre;
    precise vec2 estimate = point * inverse_scale;
    precise vec2 position = fma(fma(-estimate, uintBitsToFloat(scales.xy), point), inverse_scale, estimate);
    return position;
}

// The border repeats for ever.
float pixel_at(Addr plane, ivec2 at) {
    uvec2 inside = uvec2(clamp(at, ivec2(0), ivec2(src.ne.xy) - 1));
    return load(src, advance(plane, inside.y, src.nb.y), inside.x);
}

#if FILTER == ANTIALIASED
// A triangle as wide as the pixels that shrink into one.
float filtered(Addr plane, vec2 position) {
    vec2 radius = max(inverse_scale, 1);
    ivec2 first = max(ivec2(position - radius + centre), 0);
    ivec2 end = min(ivec2(position + radius + centre), ivec2(src.ne.xy));
    float sum = 0, total = 0;
    for (int y = first.y; y < end.y; y++) {
        for (int x = first.x; x < end.x; x++) {
            vec2 heights = max(1 - abs((vec2(x, y) - position + centre) / radius), 0);
            float weight = heights.x * heights.y;
            if (weight > 0) sum += weight * pixel_at(plane, ivec2(x, y));
            total += weight;
        }
    }
    return total > 0 ? sum / total : 0;
}
#else
#if FILTER == BICUBIC
const int TAPS = 4;

// Keys's cubic convolution kernel, with the slope that PyTorch uses.
vec2 weight_at(int tap, vec2 fraction) {
    const float SLOPE = -0.75;
    vec2 gap = abs(fraction - float(tap - 1));
    return (gap - 1) * (tap == 1 || tap == 2 ? (SLOPE + 2) * gap * gap - gap - 1 : SLOPE * (gap - 2) * (gap - 2));
}
#else
const int TAPS = 2;

vec2 weight_at(int tap, vec2 fraction) { return tap == 0 ? 1 - fraction : fraction; }
#endif

float filtered(Addr plane, vec2 position) {
    vec2 whole = floor(position - centre);
    vec2 fraction = position - centre - whole;
    ivec2 corner = ivec2(whole) - (TAPS / 2 - 1);
    float sum = 0;
    [[unroll]] for (int y = 0; y < TAPS; y++) {
        float row = 0;
        [[unroll]] for (int x = 0; x < TAPS; x++) {
            row += weight_at(x, fraction).x * pixel_at(plane, corner + ivec2(x, y));
        }
        sum += weight_at(y, fraction).y * row;
    }
    return sum;
}
#endif

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    Addr plane = row_of(src, uvec3(0, nearest(2, cursor.row.y), nearest(3, cursor.row.z)));
    float values[ELEMENTS_PER_THREAD];
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = min(cursor.first + i * cursor.step, cursor.end - 1);
        values[i] = filtered(plane, position_of(uvec2(column, cursor.row.x)));
    }
    [[unroll]] for (uint i = 0; i < ELEMENTS_PER_THREAD; i++) {
        uint column = cursor.first + i * cursor.step;
        if (column < cursor.end) store(dst, uvec4(column, cursor.row), values[i]);
    }
}
