// A thread's columns of one row. `base/quads.glsl` loads and stores them.
//
// The host sets QUADS to 1 where the four are neighbours, and every tensor that is read or written through a `Cursor`
// has rows of whole, aligned groups of four: one instruction then moves them all.
#ifndef CURSOR_GLSL
#define CURSOR_GLSL

#ifndef QUADS
#define QUADS 0
#endif

struct Cursor {
    // Its indexes along dimensions 1 to 3.
    uvec3 row;
    uint first;
    // Without QUADS, neighbouring threads take neighbouring columns, so a thread's own are this far apart.
    uint step;
    // The end of the row, or zero for a thread past the last row.
    uint end;
};

// The part of thread `lane` when `lanes` threads divide the columns from `start`.
Cursor cursor_of(uvec3 row, uint start, uint lane, uint lanes, uint end) {
    return QUADS != 0 ? Cursor(row, start + 4 * lane, 1, end) : Cursor(row, start + lane, lanes, end);
}

#endif
