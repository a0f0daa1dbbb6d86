// dst = (softmax(logits) - labels) * gradient / rows.
#include "base/rows.glsl"
#include "basic/exponentials.glsl"

#define Item vec4
#define Summary vec2
#define NOTHING NO_EXPONENTIALS

float weight = load(gradient, uvec4(0)) / float(shape.y * shape.z * shape.w);

Item fetch(Cursor cursor) { return load(logits, cursor); }
Summary summarise(Item x, Cursor cursor) { return exponentials(x, cursor); }
Summary merge(Summary a, Summary b) { return merge_exponentials(a, b); }
Summary conclude(Summary row) { return vec2(row.x, 1.0 / row.y); }

void emit(Item x, Cursor cursor, Summary row) {
    store(dst, cursor, (exp(x - row.x) * row.y - load(labels, cursor)) * weight);
}

#include "base/row_passes.glsl"
