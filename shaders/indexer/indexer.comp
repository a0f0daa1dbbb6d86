// dst[key, token] = mask + the sum over heads of weight * max(q . k, 0).
// A workgroup takes KEYS keys for one token, and its slices of KEYS threads divide the heads.
#include "indexer/queries.glsl"

const uint SLICES = WORKGROUP / KEYS;
const uint HEADS_AT_ONCE = 4;

shared float scores[SLICES][KEYS];

float score_of_heads(Addr key_row, uint first, uint token, uint stream) {
    float dots[HEADS_AT_ONCE];
    [[unroll]] for (uint i = 0; i < HEADS_AT_ONCE; i++) dots[i] = 0.0;
    for (uint unit = 0; unit < div_ceil(k.ne.x, k_UNIT); unit++) {
        k_Unit bytes = k_fetch(key_row, unit, k.ne.x);
        [[unroll]] for (uint run = 0; run < k_RUNS; run++) {
            Floats values = k_floats(bytes, unit, run);
            [[unroll]] for (uint i = 0; i < HEADS_AT_ONCE; i++) {
                Addr row = row_of(q, uvec3(min(first + i, q.ne.y - 1), token, stream));
                [[unroll]] for (uint quad = 0; quad < RUN / 4; quad++) {
                    dots[i] += dot(values.quad[quad], query_quad(row, k_run_index(unit, run) * RUN + 4 * quad));
                }
            }
        }
    }
    float score = 0.0;
    [[unroll]] for (uint i = 0; i < HEADS_AT_ONCE; i++) {
        if (first + i < q.ne.y) score += max(dots[i], 0.0) * load(weights, uvec4(first + i, token, 0, stream));
    }
    return score;
}

void main() {
    k_prepare();
    uint key_groups = div_ceil(dst.ne.x, KEYS), lane = thread % KEYS, slice = thread / KEYS;
    uint key = group % key_groups * KEYS + lane;
    uvec3 row = nth_row(dst.ne, group / key_groups);
    Addr key_row = row_of(k, uvec3(0, min(key, dst.ne.x - 1), row.z));
    float score = 0.0;
    for (uint first = slice * HEADS_AT_ONCE; first < q.ne.y; first += SLICES * HEADS_AT_ONCE) {
        score += score_of_heads(key_row, first, row.x, row.z);
    }
    scores[slice][lane] = score;
    barrier();
    if (slice != 0 || key >= dst.ne.x) return;
    [[unroll]] for (uint other = 1; other < SLICES; other++) score += scores[other][lane];
    store(dst, uvec4(key, row), score + load(mask, uvec4(key, row.x, 0, row.z % mask.ne.w)));
}
