// Sums the copies of a tile of shape `tile` that make up `src`. The tiles of `dst` along its last dimension each take
// a batch of the copies.

// Loads in flight.
const uint AHEAD = 8;

void main() {
    if (global_thread >= thread_count) return;
    uvec4 place = uvec4(global_thread % dst.ne.x, nth_row(dst.ne, global_thread / dst.ne.x));
    uvec4 copies = src.ne / tile, home = uvec4(place.xyz, place.w % tile.w);
    uint first = place.w / tile.w * batch;
    uint left = min(batch, copies.x * copies.y * copies.z * copies.w - first);
    uvec4 copy = uvec4(first % copies.x, nth_row(copies, first / copies.x));

    float sum = 0.0;
    for (; left > 0; left -= min(left, AHEAD)) {
        float values[AHEAD];
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            values[i] = 0.0;
            if (i < left) values[i] = load(src, home + copy * tile);
            copy.x++;
            [[unroll]] for (uint dim = 0; dim < 3; dim++) {
                bool carries = copy[dim] == copies[dim];
                copy[dim] = carries ? 0 : copy[dim];
                copy[dim + 1] += uint(carries);
            }
        }
        [[unroll]] for (uint i = 0; i < AHEAD; i++) sum += values[i];
    }
    store(dst, place, sum);
}
