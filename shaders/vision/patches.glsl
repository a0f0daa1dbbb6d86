// An image seen as a matrix that is never stored: a line for each pixel of `grid` (x, y, z, batch), which holds the
// taps of `window` (x, y, z, channel) at that pixel. Taps in the padding are zero.
//
// An element's address is the sum of its line's offset and its tap's, so each is worked out once. To test all six
// borders at once, a tap's x, y and z share a word, each with a guard bit above it: `fields` holds the three units,
// and then the guards. Adding (guard - limit) to a field sets its guard exactly when the field has reached the limit.
#include "vision/unravel.glsl"

uint depth = window.x * window.y * window.z * window.w;
uint pixels = grid.x * grid.y * grid.z * grid.w;
uvec3 window_span = (window.xyz - 1) * dilation.xyz + 1;

struct Line {
    Addr data;
    // In elements. It wraps where the window starts in the padding, and a tap's offset wraps it back.
    uint offset;
    // The limits between which a tap's position must lie.
    uint first;
    uint end;
};

uint bytes_of(uint type) { return type == TYPE_F32 ? 4 : 2; }
uint sum_of(uvec4 terms) { return terms.x + terms.y + terms.z + terms.w; }
uint to_fields(uvec3 position) { return sum_of(uvec4(position * fields.xyz, 0)); }

Line make_line(Addr data, uint offset, uvec3 first, uvec3 end) {
    return Line(data, offset, fields.w - to_fields(first), fields.w - to_fields(end));
}

// A pixel past the last one gives a line of zeros.
Line patch_line(uint pixel) {
    uvec4 at = unravel(pixel, grid.xyz);
    ivec3 corner = ivec3(at.xyz * stride.xyz - padding.xyz);
    uvec3 first = uvec3(clamp(-corner, ivec3(0), ivec3(window_span)));
    uvec3 end = uvec3(clamp(ivec3(image_size.xyz) - corner, ivec3(0), ivec3(window_span)));
    Addr data = advance(image, at.w * bytes_of(IMAGE_TYPE), image_batch_step);
    return make_line(data, sum_of(uvec4(corner, 0) * image_steps), first, pixel < pixels ? end : uvec3(0));
}

// The offset and the position of the tap with these indexes. A channel past the last one is outside every line.
uvec2 patch_tap(uvec4 tap) {
    uvec3 position = tap.xyz * dilation.xyz;
    return uvec2(sum_of(uvec4(position, tap.w) * image_steps), tap.w < window.w ? to_fields(position) : window_span.x);
}

// Raw bits, so that many loads can start before the first is needed.
uint gather(Line line, uint type, uvec2 tap) {
    uint bits = 0;
    if (((~(tap.y + line.first) | (tap.y + line.end)) & fields.w) == 0) {
        Addr p = advance(line.data, line.offset + tap.x, bytes_of(type));
        bits = type == TYPE_F32 ? load_u32(p) : load_u16(p);
    }
    return bits;
}

float value_of(uint type, uint bits) {
    return type == TYPE_F32 ? uintBitsToFloat(bits) : type == TYPE_F16 ? from_f16(bits) : from_bf16(bits);
}

// The result's element at these indexes (x, y, z, batch), in its first channel.
Addr result_at(uvec4 at) {
    at *= bytes_of(RESULT_TYPE);
    Addr plane = advance(advance(result, at.w, result_batch_step), at.z, result_steps.z);
    return advance(advance(plane, at.y, result_steps.y), at.x, result_steps.x);
}

Addr in_channel(Addr pixel, uint channel) { return advance(pixel, channel * bytes_of(RESULT_TYPE), result_steps.w); }
