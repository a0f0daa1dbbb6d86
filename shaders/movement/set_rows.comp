// Each row of src goes to the row of dst that its index names.
#include "movement/chunk.glsl"

uvec4 chunk_for(uvec4 at) { return load_chunk(chunk_at(src, src_strides, at)); }

#include "movement/move.glsl"

void main() {
    Share share = my_share();
    if (share.first >= share.end) return;
    uint table_row = load_index(indexes, uvec4(share.row.x, share.row.yz % indexes.ne.yz, 0));
    move(share, uvec3(table_row, share.row.yz), table_row < table_rows);
}
