// Ranks a list of scores. They are sorted in runs, and the runs are merged. Those that fail the threshold come last.
#include "ranking.cuh"

EXPORT constexpr int RUN = 2048;

EXPORT struct RankParams {
    Tensor scores;
    i64 count;
    double threshold;  // NaN if there is none
    // The sort goes back and forth between two sets of arrays.
    u64 *keys, *other_keys;
    u32 *order, *other_order;
    i64 run;  // the length of the runs being merged
};

KERNEL(RUN / 2) rank_sort(const RankParams p) {
    __shared__ Run<RUN> run;
    const i64 first = i64(blockIdx.x) * RUN;
    const int count = int(min(p.count - first, i64(RUN)));
#pragma unroll 1
    for (int at = threadIdx.x; at < count; at += blockDim.x) {
        run.set(at, {make_key(load_number(p.scores, p.scores.at(first + at)), p.threshold), u32(first + at)});
    }
    run.sort(count);
#pragma unroll 1
    for (int at = threadIdx.x; at < count; at += blockDim.x) p.keys[first + at] = run.keys[at], p.order[first + at] = run.ids[at];
}

// Merges pairs of runs into the other arrays: each element finds its place in the run next to its own.
KERNEL(BLOCK) rank_merge(const RankParams p) {
    const i64 at = thread_index();
    if (at >= p.count) return;
    i64 own = at & -p.run, other = min(own ^ p.run, p.count), low = other, high = min(other + p.run, p.count);
    const u64 key = p.keys[at];
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const u64 found = p.keys[middle];
        // The earlier run has the lower candidates.
        if (found < key || (found == key && other < own)) low = middle + 1;
        else high = middle;
    }
    const i64 to = (own & ~p.run) + (at - own) + (low - other);
    p.other_keys[to] = key, p.other_order[to] = p.order[at];
}
