// One step of AdamW or of gradient descent, both with weight decay, in place.
#include "base/elements.glsl"
#include "base/quads.glsl"

float setting(uint index) { return load_f32(advance(settings, index, setting_stride)); }

void main() {
    Cursor cursor = my_cursor();
    vec4 weight = load(weights, cursor), change = load(gradient, cursor);
    float rate = setting(0);
#if ADAM
    float beta1 = setting(1), beta2 = setting(2), epsilon = setting(3), decay = setting(4);
    float first_correction = setting(5), second_correction = setting(6);
    vec4 first = load(first_moments, cursor) * beta1 + change * (1.0 - beta1);
    vec4 second = load(second_moments, cursor) * beta2 + change * change * (1.0 - beta2);
    store(first_moments, cursor, first);
    store(second_moments, cursor, second);
    change = first * first_correction / (sqrt(second * second_correction) + epsilon);
#else
    float decay = setting(1);
#endif
    store(weights, cursor, weight * (1.0 - rate * decay) - rate * change);
}
