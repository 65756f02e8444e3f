// Ranks each image's scores: NaN first, then descending, with ties going to the lower candidate.
//
// Those that pass the threshold are listed in any order, sorted in runs, and merged. Grids are sized for all of them
// passing, and blocks with nothing to do return at once.
#include "nms.cuh"

EXPORT constexpr int RUN = 2048;

EXPORT struct RankParams {
    Tensor scores;  // [image][box][class]
    i64 count, classes, best_class_only;
    double threshold;  // NaN if there is none
    // The sort goes back and forth between two sets of arrays. `ranked.lens` is zero at first.
    Ranked ranked;
    u64 *keys, *other_keys;
    u32* other_order;
    i64 run;  // the length of the runs being merged
};

// Ascending keys are the ranking.
DEVICE u64 make_key(double score) {
    u64 bits = __double_as_longlong(score == 0 ? 0.0 : score);
    return score != score ? 0 : bits >> 63 ? bits : bits ^ ~0ull >> 1;
}

DEVICE bool precedes(u64 key, u32 id, u64 other_key, u32 other_id) { return key < other_key || (key == other_key && id < other_id); }

// The image of a block that has `size` places of its list, and the first of those.
DEVICE i64 first_place(const RankParams& p, int size, u32& image) {
    image = blockIdx.x;
    return i64(peel(image, u32((p.ranked.capacity + size - 1) / size))) * size;
}

KERNEL(BLOCK) rank_filter(const RankParams p) {
    __shared__ u32 passed, start;
    if (threadIdx.x == 0) passed = 0;
    __syncthreads();
    u32 image, box = 0, label = 0, place = 0;
    const i64 at = first_place(p, BLOCK, image) + threadIdx.x;
    bool passes = at < p.ranked.capacity;
    double score = 0;
    if (passes) {
        // Neighbouring threads go along the denser axis.
        if (p.best_class_only) box = at;
        else if (p.scores.strides[1] < p.scores.strides[2]) label = at, box = peel(label, u32(p.count));
        else box = at, label = peel(box, u32(p.classes));
        score = load_number(p.scores, p.scores.at(image, box, label));
#pragma unroll 1
        for (u32 other = 1; p.best_class_only && other < p.classes; other++) {
            double rival = load_number(p.scores, p.scores.at(image, box, other));
            if (score == score && !(rival <= score)) score = rival, label = other;
        }
        passes = p.threshold != p.threshold || score > p.threshold;
    }
    if (passes) place = atomicAdd(&passed, 1);
    __syncthreads();
    if (threadIdx.x == 0 && passed) start = atomicAdd(&p.ranked.lens[image], passed);
    __syncthreads();
    if (!passes) return;
    i64 to = image * p.ranked.capacity + start + place;
    p.keys[to] = make_key(score), p.ranked.order[to] = box * u32(p.classes) + label;
}

// A bitonic sort of each run.
KERNEL(RUN / 2) rank_sort(const RankParams p) {
    __shared__ u64 keys[RUN];
    __shared__ u32 order[RUN];
    u32 image;
    const i64 place = first_place(p, RUN, image), first = image * p.ranked.capacity + place, rest = p.ranked.lens[image] - place;
    if (rest <= 1) return;
    const int count = int(min(rest, i64(RUN)));
    for (int at = threadIdx.x; at < RUN; at += RUN / 2) {
        keys[at] = at < count ? p.keys[first + at] : ~0ull;
        order[at] = at < count ? p.ranked.order[first + at] : ~0u;
    }
    __syncthreads();
#pragma unroll 1
    for (int size = 2; size < 2 * count; size *= 2) {
#pragma unroll 1
        for (int gap = size / 2; gap > 0; gap /= 2) {
            int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1)), high = low + gap;
            u64 low_key = keys[low], high_key = keys[high];
            u32 low_id = order[low], high_id = order[high];
            if (precedes(high_key, high_id, low_key, low_id) == ((low & size) == 0)) {
                keys[low] = high_key, keys[high] = low_key;
                order[low] = high_id, order[high] = low_id;
            }
            __syncthreads();
        }
    }
    for (int at = threadIdx.x; at < count; at += RUN / 2) p.keys[first + at] = keys[at], p.ranked.order[first + at] = order[at];
}

// Merges pairs of runs into the other arrays: each element finds its place in the run next to its own.
KERNEL(BLOCK) rank_merge(const RankParams p) {
    u32 image;
    const i64 at = first_place(p, BLOCK, image) + threadIdx.x, len = p.ranked.lens[image], first = image * p.ranked.capacity;
    if (at >= len) return;
    i64 own = at & -p.run, other = min(own ^ p.run, len), low = other, high = min(other + p.run, len);
    const u64 key = p.keys[first + at];
    const u32 id = p.ranked.order[first + at];
    while (low < high) {
        i64 middle = (low + high) / 2;
        u64 found = p.keys[first + middle];
        if (found < key || (found == key && p.ranked.order[first + middle] < id)) low = middle + 1;
        else high = middle;
    }
    i64 to = first + (own & ~p.run) + (at - own) + (low - other);
    p.other_keys[to] = key, p.other_order[to] = id;
}
