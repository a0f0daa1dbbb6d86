// The indexer on cooperative matrices. Each subgroup keeps KEY_TILES tiles of keys in registers, and the queries that
// recurrent/indexer_queries laid out stream past them. After the keys are decoded, subgroups work alone.
#extension GL_KHR_cooperative_matrix : require
#include "base/team.glsl"
#include "recurrent/half_range.glsl"

#define Queries coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define Keys coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

const uint OWN_KEYS = KEY_TILES * SIDE, KEYS = WORKGROUP / SUBGROUP * OWN_KEYS;
const uint DEPTH = LEN / SIDE;
// In groups of eight halves. The spare one spreads the rows over the memory banks.
const uint KEY_STRIDE = LEN / 8 + 1;

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Halves { float16_t at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Factors { float at[]; };

shared uvec4 key_halves[KEYS * KEY_STRIDE];
shared float key_scales[KEYS];
// Vectors, because a matrix store needs their alignment.
shared vec4 finished[KEYS * SIDE / 4];

// A team decodes one key. Keys past the end repeat the last.
void decode_keys(uint first_key, uint stream) {
    const uint AT_ONCE = WORKGROUP / TEAM, PASSES = (KEYS + AT_ONCE - 1) / AT_ONCE;
    k_Unit bytes[PASSES];
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        uint key = min(first_key + pass * AT_ONCE + team_thread / TEAM, dst.ne.x - 1);
        bytes[pass] = k_fetch(row_of(k, uvec3(0, key, stream)), team_lane, LEN);
    }
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        Floats values[k_RUNS];
        float size = 0.0;
        [[unroll]] for (uint run = 0; run < k_RUNS; run++) {
            values[run] = k_floats(bytes[pass], team_lane, run);
            [[unroll]] for (uint i = 0; i < RUN / 4; i++) size = max(size, largest_size(values[run].quad[i]));
        }
        vec2 scaling = into_half_range(team_max(size));
        uint key = pass * AT_ONCE + team_thread / TEAM;
        if (key >= KEYS) continue;
        if (team_lane == 0) key_scales[key] = scaling.y;
        [[unroll]] for (uint i = 0; i < 2 * k_RUNS; i++) {
            Floats run = values[i / 2];
            key_halves[key * KEY_STRIDE + 2 * k_run_index(team_lane, i / 2) + i % 2] =
                uvec4(as_halves(run.quad[2 * (i % 2)] * scaling.x), as_halves(run.quad[2 * (i % 2) + 1] * scaling.x));
        }
    }
}

void subgroup_sync() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Adds up the rows of each token, which hold different heads.
void store_band(uint own, uint first_key, uint first_token, uint stream) {
    const uint SLOTS = SIDE * OWN_KEYS / SUBGROUP;
    float masks[SLOTS];
    [[unroll]] for (uint pass = 0; pass < 2; pass++) {
        [[unroll]] for (uint i = 0; i < SLOTS; i++) {
            uint slot = i * SUBGROUP + gl_SubgroupInvocationID, line = slot / OWN_KEYS, column = slot % OWN_KEYS;
            uvec2 at = uvec2(first_key + own + column, first_token + line);
            bool wanted = line < band && all(lessThan(at, dst.ne.xy));
            // All the loads go first: a store might alias them.
            if (pass == 0) {
                masks[i] = wanted ? load(mask, uvec4(at, 0, stream % mask.ne.w)) : 0.0;
            } else if (wanted) {
                float score = WORD(finished, own * SIDE + slot);
                for (uint other = line + band; other < SIDE; other += band) {
                    score += WORD(finished, own * SIDE + other * OWN_KEYS + column);
                }
                store(dst, uvec4(at, 0, stream), score * key_scales[own + column] + masks[i]);
            }
        }
    }
}

void main() {
    k_prepare();
    uint key_groups = div_ceil(dst.ne.x, KEYS), band_groups = div_ceil(bands, bands_per_group);
    uint first_key = group % key_groups * KEYS, first_band = group / key_groups % band_groups * bands_per_group;
    uint stream = group / key_groups / band_groups, own = gl_SubgroupID * OWN_KEYS;
    decode_keys(first_key, stream);
    barrier();

    Keys keys[KEY_TILES * DEPTH];
    [[unroll]] for (uint i = 0; i < KEY_TILES * DEPTH; i++) {
        uint start = (own + i / DEPTH * SIDE) * KEY_STRIDE + i % DEPTH * (SIDE / 8);
        coopMatLoad(keys[i], key_halves, start, KEY_STRIDE, BY_COLUMNS);
    }

    for (uint nth = first_band; nth < min(first_band + bands_per_group, bands); nth++) {
        Sums scores[KEY_TILES];
        [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) scores[tile] = Sums(0.0);
        for (uint turn = 0; turn < steps; turn++) {
            uint index = (stream * bands + nth) * steps + turn;
            Halves halves = Halves(advance(tiles, index, 2 * SIDE * LEN));
            Sums row_factors, dots[KEY_TILES];
            // A stride of zero repeats the column.
            coopMatLoad(row_factors, Factors(advance(factors, index, 4 * SIDE)).at, 0, 0, BY_COLUMNS);
            [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) dots[tile] = Sums(0.0);
            [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
                Queries queries;
                coopMatLoad(queries, halves.at, depth * SIDE * SIDE, SIDE, BY_ROWS);
                [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) {
                    dots[tile] = coopMatMulAdd(queries, keys[tile * DEPTH + depth], dots[tile]);
                }
            }
            [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) {
                [[unroll]] for (int i = 0; i < row_factors.length(); i++) {
                    scores[tile][i] += max(dots[tile][i], 0.0) * row_factors[i];
                }
            }
        }
        [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) {
            coopMatStore(scores[tile], finished, (own + tile) * SIDE / 4, OWN_KEYS / 4, BY_ROWS);
        }
        subgroup_sync();
        store_band(own, first_key, nth * band, stream);
        subgroup_sync();
    }
}
