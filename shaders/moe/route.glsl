// Chooses a token's experts and weighs them. A subgroup takes a token and keeps PER_THREAD neighbouring experts a
// thread in registers, so there is one trip to memory and no barrier. The kernel defines `logits`, and `load_logits`.
//
// The best RANKED experts get their ranks. Of equal scores the first is the better, as in the sort.
#include "base/activation.glsl"
#include "base/shuffle_reduce.glsl"
#include "sampling/keys.glsl"

const uint UNRANKED = ~0u;
// Finite, so that subtracting it from a masked value gives no NaN.
const float LOWEST = -3.402823466e38;

uint first_expert = gl_SubgroupInvocationID * PER_THREAD;
// Ranking leaves the first HELD of a thread's places in use, with any experts in them.
const uint HELD = COUNTS_RANKS != 0 ? PER_THREAD : (RANKED + SUBGROUP - 1) / SUBGROUP;
float shares[PER_THREAD];
uint experts[HELD], ranks[HELD];

// Over the values that count, here and in `soft_max`.
float total(bool counts[PER_THREAD]) {
    float mine = 0.0;
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) mine += counts[i] ? shares[i] : 0.0;
    return subgroup_sum(mine);
}

void soft_max(bool counts[PER_THREAD], float scale) {
    float largest = LOWEST;
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        shares[i] *= scale;
        if (counts[i]) largest = max(largest, shares[i]);
    }
    FOR_EACH_GAP(1, SUBGROUP) largest = max(largest, subgroupShuffleXor(largest, gap));
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) shares[i] = exp(shares[i] - largest);
    float factor = 1.0 / total(counts);
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) shares[i] *= factor;
}

#if COUNTS_RANKS
// A rank is the number of better experts. The best RANKED of them are all in the best RANKED lanes, so only those
// count.
void rank(uint keys[PER_THREAD]) {
    uint best = keys[0], better_lanes = 0;
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        best = min(best, keys[i]);
        experts[i] = first_expert + i;
        ranks[i] = 0;
        [[unroll]] for (uint earlier = 0; earlier < i; earlier++) ranks[i] += uint(keys[earlier] == keys[i]);
    }
    [[unroll]] for (uint lane = 0; lane < SUBGROUP; lane++) {
        better_lanes += uint(subgroupShuffle(best, lane) < best + uint(lane < gl_SubgroupInvocationID));
    }
    for (uint turn = 0; turn < min(RANKED, SUBGROUP); turn++) {
        uint lane = subgroupBallotFindLSB(subgroupBallot(better_lanes == turn));
        uint wins_ties = uint(lane < gl_SubgroupInvocationID);
        [[unroll]] for (uint other = 0; other < PER_THREAD; other++) {
            uint key = subgroupShuffle(keys[other], lane);
            [[unroll]] for (uint i = 0; i < PER_THREAD; i++) ranks[i] += uint(key < keys[i] + wins_ties);
        }
    }
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) ranks[i] = ranks[i] < RANKED ? ranks[i] : UNRANKED;
}
#else
// Each round picks the best score that is left, and the lanes take turns to hold what it picks.
void rank(uint keys[PER_THREAD]) {
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        experts[i] = 0;
        ranks[i] = i * SUBGROUP + gl_SubgroupInvocationID < RANKED ? i * SUBGROUP + gl_SubgroupInvocationID : UNRANKED;
    }
    // This code runs once, so it is best kept short.
    [[dont_unroll]] for (uint round = hidden_zero; round < RANKED; round++) {
        uint mine = keys[0], place = 0;
        [[unroll]] for (uint i = 1; i < PER_THREAD; i++) mine = min(mine, keys[i]);
        [[unroll]] for (uint i = PER_THREAD; i > 0; i--) place = keys[i - 1] == mine ? first_expert + i - 1 : place;
        place = subgroupShuffle(place, subgroupBallotFindLSB(subgroupBallot(mine == subgroup_min(mine))));
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) keys[i] = first_expert + i == place ? PADDING_KEY : keys[i];
        [[unroll]] for (uint i = 0; i < HELD; i++) experts[i] = ranks[i] == round ? place : experts[i];
    }
    float own[PER_THREAD] = shares;
    [[unroll]] for (uint n = 0; n < HELD * PER_THREAD; n++) {
        uint i = n / PER_THREAD;
        float share = subgroupShuffle(own[n % PER_THREAD], experts[i] / PER_THREAD);
        if (experts[i] % PER_THREAD == n % PER_THREAD) shares[i] = share;
    }
}
#endif

void route(uint token) {
    bool counts[PER_THREAD];
    float others[PER_THREAD];
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        counts[i] = first_expert + i < logits.ne.x;
#if HAS_OTHER
        others[i] = load(other, uvec4(min(first_expert + i, logits.ne.x - 1), token, 0, 0));
#endif
    }
    load_logits(first_expert, token, shares);

    if (GATING == OP_SOFT_MAX) soft_max(counts, gating_scale);
    uint keys[PER_THREAD];
    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
        shares[i] = activate(SECOND_GATING, activate(GATING, shares[i]));
        // Rounded as the nodes would round it.
        precise float score = BIASED_SCORES != 0 ? shares[i] + others[i] : HAS_OTHER != 0 ? others[i] : shares[i];
        uint key = key_of(score, true);
        keys[i] = counts[i] ? key : PADDING_KEY;
    }
    rank(keys);

    [[unroll]] for (uint i = 0; i < PER_THREAD; i++) counts[i] = i < HELD && ranks[min(i, HELD - 1)] < chosen_weights.ne.x;
#if LATE_SOFT_MAX
    soft_max(counts, late_scale);
#endif
#if NORMALISES
    float divisor = activate(GUARD, vec4(total(counts)), uintBitsToFloat(guard)).x;
    [[unroll]] for (uint i = 0; i < HELD; i++) shares[i] /= divisor;
#endif
#if KEEPS_DIVISOR
    if (first_expert == 0) store(divisors, uvec4(0, token, 0, 0), divisor);
#endif
    [[unroll]] for (uint i = 0; i < HELD; i++) {
#if SCALES
        shares[i] = shares[i] * last_scale + last_shift;
#endif
        if (ranks[i] != UNRANKED) store_u32(element_of(chosen_ids, uvec4(ranks[i], token, 0, 0)), experts[i]);
        if (counts[i]) store(chosen_weights, uvec4(ranks[i], token, 0, 0), shares[i]);
    }
}
