// Keeps the `k` largest values of each segment of a row, in the order of their columns; of equal values, the first.
// A workgroup holds its segment in registers, and narrows down the k-th key one digit at a time with a histogram.
// In a pass that RESUMES, `src` holds keys and `src_columns` says where they came from.
#include "sampling/keys.glsl"

#define Scanned uint
#define SCAN_SLOTS bin_slots
#include "base/scan.glsl"
#define Scanned uvec4
#define SCAN_SLOTS place_slots
#include "base/scan.glsl"

const uint SEGMENT = PER_THREAD * 4 * WORKGROUP;

// One for each thread.
shared uint bins[WORKGROUP];
// The bin that has the k-th key, the keys in earlier bins, and the keys in it.
shared uvec3 chosen;

uint row_number = group / segments;
uint segment = group - row_number * segments;
uvec3 row = nth_row(src.ne, row_number);
uvec4 keys[PER_THREAD];

uint column_of(uint i, uint j) { return segment * SEGMENT + (i * WORKGROUP + thread) * 4 + j; }

void load_keys() {
    Addr start = row_of(src, row);
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        [[unroll]] for (uint j = 0; j < 4; j++) {
            // Without a branch, all the loads are in flight at once.
            uint column = min(column_of(i, j), src.ne.x - 1);
            uint key = RESUMES == 0 ? key_of(load(src, start, column), true) : load_u32(advance(start, column, 4));
            keys[i][j] = column == column_of(i, j) ? key : PADDING_KEY;
        }
    }
}

// Afterwards the result is every key below `low`, and the first `wanted` of those from there to `low + width`.
void narrow_down(inout uint wanted, out uint low, out uint width) {
    low = 0;
    width = ~0u;
    for (int shift = 32; shift > 0;) {
        shift = max(shift - findMSB(WORKGROUP), 0);
        bins[thread] = 0;
        barrier();
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            [[unroll]] for (uint j = 0; j < 4; j++) {
                uint above = keys[i][j] - low;
                if (above <= width && keys[i][j] != PADDING_KEY) atomicAdd(bins[above >> shift], 1);
            }
        }
        barrier();
        uint total, count = bins[thread], before = scan_lane_group(count, WORKGROUP, total);
        if (before < wanted && wanted <= before + count) chosen = uvec3(thread, before, count);
        barrier();
        low += chosen.x << shift;
        width = (1u << shift) - 1;
        wanted -= chosen.y;
        if (wanted == chosen.z) break;
    }
}

void keep(uint place, uint key, uint column) {
    uvec4 at = uvec4(segment * k + place, row);
#if RESUMES
    column = load_u32(element_of(src_columns, uvec4(column, row)));
#endif
    store_u32(element_of(dst, at), column);
#if !LAST
    store_u32(element_of(dst_keys, at), key);
#endif
}

void main() {
    load_keys();
    uint wanted = min(k, src.ne.x - segment * SEGMENT), low, width;
    narrow_down(wanted, low, width);

    // One scan counts both kinds: certain keys in the low half of a word, and borderline keys in the high half.
    const uint CERTAIN = 1, BORDERLINE = 1 << 16;
    uvec4 counts = uvec4(0), totals;
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        [[unroll]] for (uint j = 0; j < 4; j++) {
            counts[i] += keys[i][j] < low ? CERTAIN : keys[i][j] - low <= width ? BORDERLINE : 0;
        }
    }
    uvec4 before = scan_lane_group(counts, WORKGROUP, totals);
    uint carry = 0;
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        uint certain = (carry + before[i]) % BORDERLINE, borderline = (carry + before[i]) / BORDERLINE;
        carry += totals[i];
        if (counts[i] == 0) continue;
        [[unroll]] for (uint j = 0; j < 4; j++) {
            uint key = keys[i][j];
            bool is_certain = key < low, is_borderline = key - low <= width;
            if (is_certain || is_borderline && borderline < wanted) {
                keep(certain + min(borderline, wanted), key, column_of(i, j));
            }
            certain += uint(is_certain);
            borderline += uint(is_borderline);
        }
    }
}
