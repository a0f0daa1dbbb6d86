// Decodes a cache to packed f16, as the prompt kernel would when it stages a tile. A thread takes an octet.
#include "base/half_range.glsl"
#define Q(name) cache_##name
#define Q_TYPE CACHE_TYPE
#define Q_ALIGN CACHE_ALIGN
#define Q_LEN CACHE_LEN
#include "attention/octets.glsl"

const uint OCTETS = (CACHE_LEN + 7) / 8;

void main() {
    cache_prepare();
    if (global_thread >= thread_count) return;
    uint octet = global_thread % OCTETS;
    Addr row = row_of(cache, nth_row(cache.ne, global_thread / OCTETS));
    store_u32x4(advance(halves, global_thread, 16), cache_octet_f16(cache_fetch_octet(row, octet), octet));
}
