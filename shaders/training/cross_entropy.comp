// The cross entropy of each row of `labels` with the softmax of `logits`.
#include "base/rows.glsl"
#include "basic/exponentials.glsl"

struct Item {
    vec4 logit;
    vec4 label;
};
// The exponentials; the sum of label * (largest - logit), whose terms cannot cancel; and the sum of the labels.
#define Summary vec4
#define NOTHING vec4(NO_EXPONENTIALS, 0, 0)

Item fetch(Cursor cursor) { return Item(load(logits, cursor), load(labels, cursor)); }

Summary summarise(Item item, Cursor cursor) {
    vec2 sum = exponentials(item.logit, cursor);
    return vec4(sum, dot(item.label, sum.x - item.logit), sum_of(item.label));
}

// Without labels there is nothing to move, however far the largest logit rises.
float shortfall(Summary part, float largest) { return part.w == 0.0 ? part.z : part.z + part.w * (largest - part.x); }

Summary merge(Summary a, Summary b) {
    vec2 sum = merge_exponentials(a.xy, b.xy);
    return vec4(sum, shortfall(a, sum.x) + shortfall(b, sum.x), a.w + b.w);
}

void report(Summary row) { store(dst, uvec4(0, my_row), row.z + row.w * log(row.y)); }

#include "base/row_passes.glsl"
