// Sums the rows of `gradient` that have the same id into that row of `dst`. `order` lists the rows sorted by id, and
// the threads at the start of each run of equal ids sum the whole run.
#include "base/elements.glsl"
#include "base/quads.glsl"

uint row_at(uint rank) { return load_u32(advance(order, rank, 4)); }
uint id_at(uint rank) { return load_index(ids, uvec4(row_at(rank), 0, 0, 0)); }

void main() {
    Cursor cursor = my_cursor();
    if (cursor.first >= cursor.end) return;
    uint rank = cursor.row.x, id = id_at(rank);
    if (id >= dst.ne.y || rank > 0 && id_at(rank - 1) == id) return;
    vec4 sum = vec4(0);
    for (; rank < ids.ne.x && id_at(rank) == id; rank++) {
        sum += load(gradient, in_row(cursor, uvec3(row_at(rank), 0, 0)));
    }
    store(dst, in_row(cursor, uvec3(id, 0, 0)), sum);
}
