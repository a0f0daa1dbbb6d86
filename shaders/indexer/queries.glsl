// Four elements of a row of the indexer's queries, with zeros past its end.
#include "movement/convert.glsl"

vec4 query_quad(Addr row, uint column) {
    if (QUADS != 0) return column < q.ne.x ? load_quad(q, row, column, true) : vec4(0);
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = column + i < q.ne.x ? load(q, row, column + i) : 0.0;
    return values;
}
