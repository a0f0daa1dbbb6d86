// The indexer on cooperative matrices. Each subgroup keeps KEY_TILES tiles of keys in registers, and the queries that
// indexer/indexer_queries laid out stream past them. After the keys are decoded, subgroups work alone.
#include "base/fragments.glsl"
#include "base/lane_group.glsl"
#include "indexer/half_range.glsl"

const uint OWN_KEYS = KEY_TILES * MMA_DIM, KEYS = WORKGROUP / SUBGROUP * OWN_KEYS;
const uint DEPTH = LEN / MMA_DIM;
// In groups of eight halves. The spare one spreads the rows over the memory banks.
const uint KEY_STRIDE = LEN / 8 + 1;

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Halves { uvec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Factors { vec4 at[]; };

shared uvec4 key_f16[KEYS * KEY_STRIDE];
shared float key_scales[KEYS];
// Vectors, because a matrix store needs their alignment.
shared vec4 finished[KEYS * MMA_DIM / 4];

// A lane group decodes one key. Keys past the end repeat the last.
void decode_keys(uint first_key, uint stream) {
    const uint AT_ONCE = WORKGROUP / LANE_GROUP, PASSES = (KEYS + AT_ONCE - 1) / AT_ONCE;
    k_Unit bytes[PASSES];
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        uint key = min(first_key + pass * AT_ONCE + thread / LANE_GROUP, dst.ne.x - 1);
        bytes[pass] = k_fetch(row_of(k, uvec3(0, key, stream)), group_lane, LEN);
    }
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        Floats values[k_RUNS];
        float size = 0.0;
        [[unroll]] for (uint run = 0; run < k_RUNS; run++) {
            values[run] = k_floats(bytes[pass], group_lane, run);
            [[unroll]] for (uint i = 0; i < RUN / 4; i++) size = max(size, largest_size(values[run].quad[i]));
        }
        vec2 scaling = into_half_range(lane_group_max(size));
        uint key = pass * AT_ONCE + thread / LANE_GROUP;
        if (key >= KEYS) continue;
        if (group_lane == 0) key_scales[key] = scaling.y;
        [[unroll]] for (uint i = 0; i < 2 * k_RUNS; i++) {
            Floats run = values[i / 2];
            key_f16[key * KEY_STRIDE + 2 * k_run_index(group_lane, i / 2) + i % 2] =
                uvec4(as_f16(run.quad[2 * (i % 2)] * scaling.x), as_f16(run.quad[2 * (i % 2) + 1] * scaling.x));
        }
    }
}

// Adds up the rows of each token, which hold different heads.
void store_token_block(uint own, uint first_key, uint first_token, uint stream) {
    const uint SLOTS = MMA_DIM * OWN_KEYS / SUBGROUP;
    float masks[SLOTS];
    [[unroll]] for (uint pass = 0; pass < 2; pass++) {
        [[unroll]] for (uint i = 0; i < SLOTS; i++) {
            uint slot = i * SUBGROUP + gl_SubgroupInvocationID, line = slot / OWN_KEYS, column = slot % OWN_KEYS;
            uvec2 at = uvec2(first_key + own + column, first_token + line);
            bool wanted = line < token_block && all(lessThan(at, dst.ne.xy));
            // All the loads go first: a store might alias them.
            if (pass == 0) {
                masks[i] = wanted ? load(mask, uvec4(at, 0, stream % mask.ne.w)) : 0.0;
            } else if (wanted) {
                float score = WORD(finished, own * MMA_DIM + slot);
                for (uint other = line + token_block; other < MMA_DIM; other += token_block) {
                    score += WORD(finished, own * MMA_DIM + other * OWN_KEYS + column);
                }
                store(dst, uvec4(at, 0, stream), score * key_scales[own + column] + masks[i]);
            }
        }
    }
}

void main() {
    k_prepare();
    uint key_groups = div_ceil(dst.ne.x, KEYS), token_block_groups = div_ceil(token_blocks, token_blocks_per_group);
    uint first_key = group % key_groups * KEYS, first_token_block = group / key_groups % token_block_groups * token_blocks_per_group;
    uint stream = group / key_groups / token_block_groups, own = gl_SubgroupID * OWN_KEYS;
    decode_keys(first_key, stream);
    barrier();

    FragmentB keys[KEY_TILES * DEPTH];
    [[unroll]] for (uint i = 0; i < KEY_TILES * DEPTH; i++) {
        uint start = (own + i / DEPTH * MMA_DIM) * KEY_STRIDE + i % DEPTH * (MMA_DIM / 8);
        LOAD_B(keys[i], key_f16, start, KEY_STRIDE, COLUMN_MAJOR);
    }

    for (uint nth = first_token_block; nth < min(first_token_block + token_blocks_per_group, token_blocks); nth++) {
        Accumulator scores[KEY_TILES];
        [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) scores[tile] = no_sums();
        for (uint turn = 0; turn < steps; turn++) {
            uint index = (stream * token_blocks + nth) * steps + turn;
            Halves halves = Halves(advance(tiles, index, 2 * MMA_DIM * LEN));
            Accumulator row_factors, dots[KEY_TILES];
            // A stride of zero repeats the column.
            LOAD_SUMS(row_factors, Factors(advance(factors, index, 4 * MMA_DIM)).at, 0, 0, COLUMN_MAJOR);
            [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) dots[tile] = no_sums();
            [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
                FragmentA queries;
                LOAD_A(queries, halves.at, depth * MMA_DIM * MMA_DIM / 8, MMA_DIM / 8, ROW_MAJOR);
                [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) {
                    dots[tile] = multiply_add(queries, keys[tile * DEPTH + depth], dots[tile]);
                }
            }
            [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) {
                [[unroll]] for (uint i = 0; i < FRAGMENT_LEN; i++) {
                    ELEMENT(scores[tile], i) += max(ELEMENT(dots[tile], i), 0.0) * ELEMENT(row_factors, i);
                }
            }
        }
        [[unroll]] for (uint tile = 0; tile < KEY_TILES; tile++) {
            STORE_SUMS(scores[tile], finished, (own + tile) * MMA_DIM / 4, OWN_KEYS / 4, ROW_MAJOR);
        }
        subgroup_sync();
        store_token_block(own, first_key, nth * token_block, stream);
        subgroup_sync();
    }
}
