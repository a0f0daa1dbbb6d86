// dst[column, token] = the sum over a token's CHOICES of results[column, choice, token] * weights[choice, token].
#include "base/elements.glsl"
#include "expr/quad_epilogue.glsl"
#if BIASED
#include "basic/biases.glsl"
#endif

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    vec4 parts[CHOICES];
    float factors[CHOICES];
    [[unroll]] for (uint choice = 0; choice < CHOICES; choice++) {
        uvec3 row = uvec3(choice, cursor.row.x, 0);
        parts[choice] = load(results, in_row(cursor, row));
#if BIASED
        parts[choice] = biased(parts[choice], in_row(cursor, row));
#endif
#if SCALED
        parts[choice] *= load(scales, uvec4(0, row));
#endif
        factors[choice] = load(weights, uvec4(0, row));
    }
    vec4 sum = parts[0] * factors[0];
    [[unroll]] for (uint choice = 1; choice < CHOICES; choice++) sum += parts[choice] * factors[choice];
    store(dst, cursor, with_epilogue(sum, cursor));
}
