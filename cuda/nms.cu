// Greedy NMS in linear memory.
//
// Scores are sorted in runs, which are then merged. The ranking is taken a chunk at a time: `nms_compare` tests the
// chunk against the boxes kept so far and against itself, and `nms_resolve` walks it in order, 64 boxes at a step.
// Once `max_output` boxes are kept, the remaining launches return at once.
#include "common.cuh"

constexpr int RUN = 2048;
constexpr int CHUNK = 4096;
constexpr int WORD = 64;
constexpr int WORDS = CHUNK / WORD;
constexpr u64 LEFT_OUT = ~0ull;  // the key of a score that fails the threshold

template <class F> struct __align__(16) Box { F x1, y1, x2, y2; };

struct NmsParams {
    Tensor boxes, scores, idxs;
    i64 count, max_output;
    double iou_threshold;  // rounded down to the boxes' type
    double score_threshold;  // NaN if there is none
    // The sort goes back and forth between two sets of arrays.
    u64 *keys, *other_keys;
    u32 *order, *other_order;
    i64 run;  // the length of the runs being merged
    // The boxes and labels in ranked order. The kept ones move to the front as their chunk is resolved.
    char* ranked;
    i64* labels;
    i64 first;  // of the chunk
    u64* overlaps;  // [WORDS][CHUNK]: the later boxes of the chunk that each would suppress
    u64* removed;   // [WORDS], zero at first: the chunk's boxes that earlier chunks suppress
    u64* totals;    // zero at first: the number kept, and the complement of the first row whose label is not whole
    i64* keep;
};

// Ascending keys are the ranking: NaN, then descending score.
DEVICE u64 make_key(double score, double threshold) {
    if (threshold == threshold && !(score > threshold)) return LEFT_OUT;
    u64 bits = __double_as_longlong(score == 0 ? 0.0 : score);
    return score != score ? 0 : bits >> 63 ? bits : bits ^ ~0ull >> 1;
}

DEVICE bool precedes(u64 key, u32 index, u64 other_key, u32 other_index) {
    return key < other_key || (key == other_key && index < other_index);
}

// A bitonic sort of each run.
KERNEL(RUN / 2) nms_sort(const NmsParams p) {
    __shared__ u64 keys[RUN];
    __shared__ u32 order[RUN];
    const i64 first = i64(blockIdx.x) * RUN;
    const int count = int(min(p.count - first, i64(RUN)));
    for (int at = threadIdx.x; at < RUN; at += RUN / 2) {
        keys[at] = at < count ? make_key(load_number(p.scores, p.scores.at(first + at, 0)), p.score_threshold) : LEFT_OUT;
        order[at] = at < count ? u32(first + at) : ~0u;
    }
    __syncthreads();
#pragma unroll 1
    for (int size = 2; size < 2 * count; size *= 2) {
#pragma unroll 1
        for (int gap = size / 2; gap > 0; gap /= 2) {
            int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1)), high = low + gap;
            u64 low_key = keys[low], high_key = keys[high];
            u32 low_index = order[low], high_index = order[high];
            if (precedes(high_key, high_index, low_key, low_index) == ((low & size) == 0)) {
                keys[low] = high_key, keys[high] = low_key;
                order[low] = high_index, order[high] = low_index;
            }
            __syncthreads();
        }
    }
    for (int at = threadIdx.x; at < count; at += RUN / 2) p.keys[first + at] = keys[at], p.order[first + at] = order[at];
}

// Merges pairs of runs into the other arrays: each element finds its place in the run next to its own.
KERNEL(BLOCK) nms_merge(const NmsParams p) {
    i64 at = thread_index();
    if (at >= p.count) return;
    i64 own = at & -p.run, other = min(own ^ p.run, p.count), low = other, high = min(other + p.run, p.count);
    u64 key = p.keys[at];
    u32 index = p.order[at];
    while (low < high) {
        i64 middle = (low + high) / 2;
        u64 found = p.keys[middle];
        // All indices of the earlier run are the lower ones.
        if (found < key || (found == key && other < own)) low = middle + 1;
        else high = middle;
    }
    i64 place = (own & ~p.run) + (at - own) + (low - other);
    p.other_keys[place] = key, p.other_order[place] = index;
}

template <class F> DEVICE void nms_gather(const NmsParams& p) {
    i64 at = thread_index();
    if (at >= p.count) return;
    i64 row = p.order[at], label = 0;
    auto corner = [&](int k) { return F(load_number(p.boxes, p.boxes.at(row, k))); };
    reinterpret_cast<Box<F>*>(p.ranked)[at] = {corner(0), corner(1), corner(2), corner(3)};
    if (p.idxs.data && p.idxs.dtype > F64) {
        label = load_integer(p.idxs, p.idxs.at(row, 0));
    } else if (p.idxs.data) {
        double value = load<double>(p.idxs, p.idxs.at(row, 0));
        label = i64(value);
        if (double(label) != value) atomicMax(&p.totals[1], ~u64(row));
    }
    p.labels[at] = label;
}
FOR_EACH_REAL(nms_gather, BLOCK, NmsParams)

// The CPU's formula, operation for operation.
template <class F> DEVICE bool suppresses(Box<F> a, Box<F> b, F threshold) {
    auto at_least = [](F value, F other) { return value < other ? other : value; };
    auto at_most = [](F value, F other) { return other < value ? other : value; };
    F shared = at_least(0, at_most(a.x2, b.x2) - at_least(a.x1, b.x1)) * at_least(0, at_most(a.y2, b.y2) - at_least(a.y1, b.y1));
    if (shared == 0 && threshold >= 0) return false;
    return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared) > threshold;
}

DEVICE int chunk_len(const NmsParams& p) { return int(min(p.count - p.first, i64(CHUNK))); }
DEVICE bool is_finished(const NmsParams& p) { return p.totals[0] >= p.max_output || p.keys[p.first] == LEFT_OUT; }

// A block has one word of the chunk's boxes. The first `words` blocks of each compare it with another word of the
// chunk, and the rest share out the kept boxes.
template <class F> DEVICE void nms_compare(const NmsParams& p) {
    __shared__ Box<F> others[WORD];
    __shared__ i64 other_labels[WORD];
    if (is_finished(p)) return;
    const Box<F>* ranked = reinterpret_cast<const Box<F>*>(p.ranked);
    const int len = chunk_len(p), words = (len + WORD - 1) / WORD, word = blockIdx.x % words, partner = blockIdx.x / words;
    const int row = word * WORD + threadIdx.x;
    if (partner < word) return;
    const Box<F> box = ranked[p.first + min(row, len - 1)];
    const i64 label = p.labels[p.first + min(row, len - 1)];
    const F threshold = F(p.iou_threshold);
    auto fetch = [&](i64 start, i64 end) {
        if (start + threadIdx.x < end) others[threadIdx.x] = ranked[start + threadIdx.x], other_labels[threadIdx.x] = p.labels[start + threadIdx.x];
        __syncthreads();
        return int(min(end - start, i64(WORD)));
    };

    if (partner < words) {
        u64 bits = 0;
        int count = fetch(p.first + partner * WORD, p.first + len);
#pragma unroll 2
        for (int k = partner == word ? threadIdx.x + 1 : 0; k < count; k++) {
            if (other_labels[k] == label && suppresses(box, others[k], threshold)) bits |= 1ull << k;
        }
        p.overlaps[partner * CHUNK + row] = bits;
        return;
    }
    const i64 kept = p.totals[0];
    bool is_suppressed = false;
#pragma unroll 1
    for (i64 start = i64(partner - words) * WORD; start < kept; start += i64(gridDim.x / words - words) * WORD) {
        int count = fetch(start, kept);
#pragma unroll 2
        for (int k = 0; k < count && !is_suppressed; k++) is_suppressed = other_labels[k] == label && suppresses(others[k], box, threshold);
        __syncthreads();
    }
    u64 bits = __ballot_sync(~0u, is_suppressed);
    if (bits && threadIdx.x % 32 == 0) atomicOr(&p.removed[word], bits << threadIdx.x);
}
FOR_EACH_REAL(nms_compare, WORD, NmsParams)

constexpr int RESOLVERS = 1024;

// One block.
template <class F> DEVICE void nms_resolve(const NmsParams& p) {
    __shared__ u64 removed[WORDS], kept[WORDS];
    __shared__ i64 kept_before[WORDS + 1];
    __shared__ u64 diagonal[CHUNK];
    if (is_finished(p)) return;
    const int len = chunk_len(p), words = (len + WORD - 1) / WORD;
    if (threadIdx.x < WORDS) {
        removed[threadIdx.x] = p.removed[threadIdx.x];
        p.removed[threadIdx.x] = 0;
    }
    if (threadIdx.x == 0) kept_before[0] = p.totals[0];
    __syncthreads();
    for (int row = threadIdx.x; row < words * WORD; row += RESOLVERS) {
        diagonal[row] = p.overlaps[row / WORD * CHUNK + row];
        u64 absent = __ballot_sync(~0u, row >= len || p.keys[p.first + row] == LEFT_OUT);
        if (absent && row % 32 == 0) atomicOr(&removed[row / WORD], absent << row % WORD);
    }

    // Sixteen threads share each later word, four rows apiece.
    const int later = threadIdx.x / 16, first_row = threadIdx.x % 16 * 4;
#pragma unroll 1
    for (int word = 0; word < words; word++) {
        // These do not depend on the walk, so they are on their way while it runs.
        u64 rows[4] = {};
        if (later > word && later < words) for (int k = 0; k < 4; k++) rows[k] = p.overlaps[later * CHUNK + word * WORD + first_row + k];
        __syncthreads();
        if (threadIdx.x == 0) {
            u64 alive = ~removed[word], chosen = 0;
            i64 total = kept_before[word];
            for (; alive && total < p.max_output; total++) {
                int best = __ffsll(alive) - 1;
                chosen |= 1ull << best;
                alive &= ~(diagonal[word * WORD + best] | chosen);
            }
            kept[word] = chosen, kept_before[word + 1] = total;
        }
        __syncthreads();
        u64 bits = 0;
        for (int k = 0; k < 4; k++) if (kept[word] >> (first_row + k) & 1) bits |= rows[k];
        if (bits) atomicOr(&removed[later], bits);
    }

    // Kept boxes only move towards the front, so a batch overwrites nothing that a later one has yet to read.
    Box<F>* ranked = reinterpret_cast<Box<F>*>(p.ranked);
#pragma unroll 1
    for (int start = 0; start < len; start += RESOLVERS) {
        int row = start + threadIdx.x;
        bool is_kept = row < len && kept[row / WORD] >> row % WORD & 1;
        Box<F> box = {};
        i64 label = 0;
        if (is_kept) box = ranked[p.first + row], label = p.labels[p.first + row];
        __syncthreads();
        if (!is_kept) continue;
        i64 place = kept_before[row / WORD] + __popcll(kept[row / WORD] & (1ull << row % WORD) - 1);
        ranked[place] = box, p.labels[place] = label, p.keep[place] = p.order[p.first + row];
    }
    if (threadIdx.x == 0) p.totals[0] = kept_before[words];
}
FOR_EACH_REAL(nms_resolve, RESOLVERS, NmsParams)
