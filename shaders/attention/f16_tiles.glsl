// Stages the tiles of keys and values in shared memory as f16. With SHARED_TILE each value is the start of its key, and
// is loaded with it.

// Octets in a row. An odd pitch keeps neighbouring rows in different banks.
const uint K_OCTETS = SLICES * K_STEPS * MMA_DIM / 8, V_OCTETS = SLICES * V_STEPS * MMA_DIM / 8;
const uint K_PITCH = K_OCTETS | 1, V_PITCH = SHARED_TILE != 0 ? K_PITCH : V_OCTETS | 1;
#include "attention/tiles.glsl"

#if SHARED_TILE
shared uvec4 key_tile[TILE * K_PITCH];
#define value_tile key_tile
#else
shared uvec4 key_tile[TILE * K_PITCH], value_tile[TILE * V_PITCH];
#endif

// Whether this thread, and whether any, has met a reason to do some row again: see attention/exact.glsl.
bool found_misfit = false;
shared bool has_misfits;

// Zeros stay zeros for as long as what they meet is finite.
f16vec2 zeros_after(f16vec2 zeros, uvec4 halves) {
    precise f16vec2 result = zeros;
    [[unroll]] for (uint i = 0; i < 4; i++) result = fma(unpackFloat2x16(halves[i]), f16vec2(0), result);
    return result;
}

bool are_zeros(f16vec2 zeros) { return (packFloat2x16(zeros) & 0x7fff7fffu) == 0; }
bool are_finite(uvec4 halves) { return are_zeros(zeros_after(f16vec2(0), halves)); }

// Zeros in place of an octet that no row sees, or that is not finite: a weight of zero would not cancel that.
void screen(inout uvec4 halves, bool is_seen) {
    bool fits = are_finite(halves);
    found_misfit = found_misfit || is_seen && !fits;
    halves = mix(uvec4(0), halves, bvec4(is_seen && fits));
}

// What is f16 in the cache and seen by every row needs no look, as those rows should all get it. Of other types, a
// thread's octets share one look, which leaves `zeros`.
bool needs_screening(uint type, Tile tile, f16vec2 zeros) { return is_biased(tile) || type != TYPE_F16 && !are_zeros(zeros); }

void stage_keys(Tile tile) {
    // A masked key's score is replaced anyway, so keys that are f16 need zeros only in their padding.
    const bool IS_PLAIN = SHARED_TILE == 0 && K_TYPE == TYPE_F16;
    uvec4 halves[K_PASSES];
    f16vec2 zeros = f16vec2(0);
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
#if HALF_KEYS
        halves[pass] = key_bytes[pass];
#else
        halves[pass] = k_octet_f16(key_bytes[pass], octet_to_read(pass, DK));
#endif
        if (DK < 8 * K_OCTETS) halves[pass] = mix(uvec4(0), halves[pass], bvec4(is_among(pass, DK / 8)));
        zeros = zeros_after(zeros, halves[pass]);
    }
    if (!IS_PLAIN && needs_screening(K_TYPE, tile, zeros)) {
        [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) screen(halves[pass], is_seen(tile, key_in(pass)));
    }
    [[unroll]] for (uint pass = 0; pass < K_PASSES; pass++) {
        if (is_among(pass, K_OCTETS)) key_tile[key_in(pass) * K_PITCH + octet_in(pass)] = halves[pass];
    }
}

// Their padding makes only results that are not stored.
void stage_values(Tile tile) {
#if !SHARED_TILE
    uvec4 halves[V_PASSES];
    f16vec2 zeros = f16vec2(0);
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
#if HALF_VALUES
        halves[pass] = value_bytes[pass];
#else
        halves[pass] = v_octet_f16(value_bytes[pass], octet_to_read(pass, DV));
#endif
        zeros = zeros_after(zeros, halves[pass]);
    }
    if (needs_screening(V_TYPE, tile, zeros)) {
        [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) screen(halves[pass], is_seen(tile, key_in(pass)));
    }
    [[unroll]] for (uint pass = 0; pass < V_PASSES; pass++) {
        if (is_among(pass, V_OCTETS)) value_tile[key_in(pass) * V_PITCH + octet_in(pass)] = halves[pass];
    }
#endif
}
