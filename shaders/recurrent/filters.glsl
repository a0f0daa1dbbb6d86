// The convolutions that make one token's query, key and value, with their epilogue as the kernel's prologue. Every
// workgroup of a head does them again, which takes less time than a dispatch and a barrier.
#include "base/activation.glsl"

#if WORKGROUP / LANE_GROUP * ROWS > WORKGROUP
#error A thread filters the value of only one row
#endif

const uint OWN_LOADS = (4 * LANE_GROUP * PARTS + WORKGROUP - 1) / WORKGROUP;

struct Window {
    float samples[TAPS], taps[TAPS];
};

Window vector_windows[OWN_VECTORS][OWN_LOADS], value_window;

// `at` is a head and a sequence.
Window fetch_window(Tensor older, Tensor newest, Tensor taps, uvec2 at, uint column) {
    uvec3 row = uvec3(at.x * LEN + min(column, LEN - 1), at.y, 0);
    Window window;
    [[unroll]] for (uint i = 0; i < TAPS; i++) {
        window.samples[i] = i + 1 < TAPS ? load(older, uvec4(i, row)) : load(newest, uvec4(0, row));
        window.taps[i] = load(taps, uvec4(i, row.x, 0, 0));
    }
    return window;
}

#define AT(value) value
#define MAP(name, value) precise float name = value;

float filtered(Window window) {
    float own = 0.0;
    [[unroll]] for (uint i = 0; i < TAPS; i++) own += window.samples[i] * window.taps[i];
    PROLOGUE_TERMS
    return PROLOGUE_RESULT;
}

#undef AT
#undef MAP

void fetch_own() {
    [[unroll]] for (uint nth = 0; nth < OWN_LOADS; nth++) {
        vector_windows[QUERY][nth] = fetch_window(q_older, q_newest, q_taps, q_at, nth * WORKGROUP + thread);
        vector_windows[KEY][nth] = fetch_window(k_older, k_newest, k_taps, k_at, nth * WORKGROUP + thread);
    }
    value_window = fetch_window(v_older, v_newest, v_taps, uvec2(head, sequence), group_row + thread % GROUP_ROWS);
}

float own_element(uint which, uint nth) { return filtered(vector_windows[which][nth]); }
vec4 with_own(vec4 loaded) { return vec4(filtered(value_window), loaded.yzw); }
