// The epilogue of a kernel that finishes one element at a time: the shader's side of `Launch::epilogue`.
// Fetching is apart from applying, so that a kernel can start the loads early. Every index must be inside the result.
#define Value float
#define Operands vec4
#include "expr/terms.glsl"

// Where one row starts in the result, and in each operand.
struct Rows {
    Addr start[1 + EPILOGUE_OPERANDS];
};

Rows rows_from(Addr result, uvec3 row) {
    Rows rows;
    rows.start[0] = result;
#define FIND_ROW(n, tensor, columns, wraps) rows.start[1 + n] = row_of(tensor, wraps ? repeated_row(tensor, row) : row);
    EPILOGUE_LOADS(FIND_ROW)
    return rows;
}

Operands fetch_operands(Rows rows, uint column) {
    Operands operands = Operands(0);
#define FETCH_ONE(n, tensor, columns, wraps) \
    operands[n] = load(tensor, rows.start[1 + n], wraps ? wrap(column, tensor.ne.x) : column);
    EPILOGUE_LOADS(FETCH_ONE)
    return operands;
}

Operands fetch_operands(uvec4 at) { return fetch_operands(rows_from(address(0, 0), at.yzw), at.x); }

float epilogue(float own, Operands operands) { return epilogue(own, 0.0, operands); }
float with_epilogue(float own, uvec4 at) { return epilogue(own, fetch_operands(at)); }
