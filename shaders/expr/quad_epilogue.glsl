// The epilogue of a kernel that finishes four columns at a time: the shader's side of `Launch::quad_epilogue`.
#include "expr/quad_loads.glsl"
#define Value vec4
#define Operands mat4
#include "expr/terms.glsl"

Operands fetch_operands(Cursor cursor) {
    Operands operands = Operands(0);
#define FETCH_QUAD(n, tensor, columns, wraps) operands[n] = columns(tensor, cursor);
    EPILOGUE_LOADS(FETCH_QUAD)
    return operands;
}

vec4 epilogue(vec4 own, Operands operands) { return epilogue(own, vec4(0), operands); }
vec4 with_epilogue(vec4 own, Cursor cursor) { return epilogue(own, fetch_operands(cursor)); }
