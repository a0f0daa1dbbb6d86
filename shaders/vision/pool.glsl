// The windows of a pooling op.

// What the maximum of an empty window is.
const float LOWEST = -3.402823466e38;

// The part of a window that lies inside the image.
struct Box {
    uvec2 first;
    uvec2 end;
};

Box box_of(uvec2 pooled, uvec2 image_size) {
    ivec2 corner = ivec2(pooled * stride.xy - padding.xy);
    ivec2 size = ivec2(image_size);
    return Box(uvec2(clamp(corner, ivec2(0), size)), uvec2(clamp(corner + ivec2(window.xy), ivec2(0), size)));
}
