// The order of scores: NaN first, then descending, with ties going to the lower candidate.
#pragma once
#include "common.cuh"

// Ascending keys are that order. No score has this one.
constexpr u64 FAILED = ~0ull;

// A `threshold` of NaN is none.
DEVICE u64 make_key(double score, double threshold) {
    if (threshold == threshold && !(score > threshold)) return FAILED;
    const u64 bits = __double_as_longlong(score == 0 ? 0.0 : score);
    return score != score ? 0 : bits >> 63 ? bits : bits ^ ~0ull >> 1;
}

struct Rank {
    u64 key;
    u32 id;

    DEVICE bool operator<(const Rank& other) const { return key < other.key || (key == other.key && id < other.id); }
};

// Ranks in shared memory. `SIZE` is a power of two.
template <int SIZE> struct Run {
    u64 keys[SIZE];
    u32 ids[SIZE];

    DEVICE Rank get(int at) const { return {keys[at], ids[at]}; }
    DEVICE void set(int at, Rank rank) { keys[at] = rank.key, ids[at] = rank.id; }

    // A bitonic sort of the first `count`, by a block of at least `SIZE / 2` threads. It begins and ends with a barrier.
    // Every exchange puts the lower rank first, so the places beyond `count` can be left out as if they held the highest.
    DEVICE void sort(int count) {
        __syncthreads();
#pragma unroll 1
        for (int size = 2; size < 2 * count; size *= 2) {
#pragma unroll 1
            for (int gap = size / 2, flipped = size - 1; gap > 0; gap /= 2, flipped = gap) {
                const int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1)), high = low ^ flipped;
                if (high < count) {
                    const Rank first = get(low), second = get(high);
                    if (second < first) set(low, second), set(high, first);
                }
                __syncthreads();
            }
        }
    }
};
