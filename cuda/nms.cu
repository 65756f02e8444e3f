// NMS in linear memory.
//
// The ranking is taken a chunk at a time: `nms_compare` tests the chunk against the boxes kept so far and against
// itself, and `nms_resolve` walks it in order, 64 boxes at a step.
// Once `max_output` boxes are kept, the remaining launches return at once.
// If the search is not greedy, every box has a say, so `nms_compare` settles all and `nms_resolve` only counts.
#include "gaussian.cuh"
#include "nms.cuh"

EXPORT constexpr int CHUNK = 4096;
EXPORT constexpr int WORD = 64;
constexpr int WORDS = CHUNK / WORD;

EXPORT_BYTES(FLOAT_BOX_BYTES, sizeof(Box<float>));
EXPORT_BYTES(DOUBLE_BOX_BYTES, sizeof(Box<double>));

EXPORT struct NmsParams {
    Tensor boxes, idxs;
    Ranked ranking;
    i64 count, max_output;
    Criterion criterion;
    i64 is_greedy;
    // The boxes and labels in ranked order. In a greedy search, the kept ones move to the front as their chunk is resolved.
    char* ranked;
    i64* labels;
    i64 first;  // of the chunk
    u64* overlaps;  // [WORDS][CHUNK]: the later boxes of the chunk that each would suppress
    u64* removed;   // [WORDS], zero at first: the chunk's boxes that earlier chunks suppress
    u64* totals;    // zero at first: the number kept, and the complement of the first row whose label is not whole
    i64* keep;
};

// Defines the kernels `name_f32`, `name_f64` and `name_rotated` from the template `name<Shape>`.
#define FOR_EACH_SHAPE(name, threads)                                       \
    KERNEL(threads) name##_f32(const NmsParams p) { name<Box<float>>(p); }  \
    KERNEL(threads) name##_f64(const NmsParams p) { name<Box<double>>(p); } \
    KERNEL(threads) name##_rotated(const NmsParams p) { name<RotatedBox>(p); }

DEVICE bool suppresses(const RotatedBox& a, const RotatedBox& b, const Criterion& criterion, bool) {
    return overlap(a, b, criterion.metric) > criterion.threshold;
}

// A rotated box that is compared by ProbIoU. It has a kernel of its own, so that the others need no more registers.
struct GaussianBox : RotatedBox {};

DEVICE bool suppresses(const GaussianBox& a, const GaussianBox& b, const Criterion& criterion, bool) { return probiou(a, b) > criterion.threshold; }

template <class Shape> DEVICE void nms_gather(const NmsParams& p) {
    i64 at = thread_index();
    if (at >= p.count) return;
    check_label(p.idxs, at, &p.totals[1]);
    // Places past the end of the ranking hold the first row, and are never kept.
    i64 row = at < *p.ranking.lens ? p.ranking.order[at] : 0;
    reinterpret_cast<Shape*>(p.ranked)[at] = Shape::read(p.boxes, p.boxes.at(row, 0), p.boxes.strides[1]);
    p.labels[at] = load_label(p.idxs, row);
}
FOR_EACH_SHAPE(nms_gather, BLOCK)

DEVICE int chunk_len(const NmsParams& p) { return int(min(p.count - p.first, i64(CHUNK))); }
DEVICE bool is_finished(const NmsParams& p) { return p.totals[0] >= p.max_output || p.first >= *p.ranking.lens; }

// A block has one word of the chunk's boxes. The first `words` blocks of each compare it with another word of the
// chunk, and the rest share out the kept boxes.
template <class Shape> DEVICE void nms_compare(const NmsParams& p) {
    __shared__ Shape others[WORD];
    __shared__ i64 other_labels[WORD];
    if (is_finished(p)) return;
    const Shape* ranked = reinterpret_cast<const Shape*>(p.ranked);
    const int len = chunk_len(p), words = (len + WORD - 1) / WORD, word = blockIdx.x % words, partner = blockIdx.x / words;
    const int row = word * WORD + threadIdx.x;
    if (partner < word) return;
    const Shape box = ranked[p.first + min(row, len - 1)];
    const i64 label = p.labels[p.first + min(row, len - 1)];
    const bool narrows = p.criterion.narrows();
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
            if (other_labels[k] == label && suppresses(box, others[k], p.criterion, narrows)) bits |= 1ull << k;
        }
        p.overlaps[partner * CHUNK + row] = p.is_greedy ? bits : 0;
        if (bits && !p.is_greedy) atomicOr(&p.removed[partner], bits);
        return;
    }
    const i64 rivals = p.is_greedy ? p.totals[0] : p.first;
    bool is_suppressed = false;
#pragma unroll 1
    for (i64 start = i64(partner - words) * WORD; start < rivals; start += i64(gridDim.x / words - words) * WORD) {
        int count = fetch(start, rivals);
#pragma unroll 2
        for (int k = 0; k < count && !is_suppressed; k++) is_suppressed = other_labels[k] == label && suppresses(others[k], box, p.criterion, narrows);
        __syncthreads();
    }
    u64 bits = __ballot_sync(~0u, is_suppressed);
    if (bits && threadIdx.x % 32 == 0) atomicOr(&p.removed[word], bits << threadIdx.x);
}
FOR_EACH_SHAPE(nms_compare, WORD)
KERNEL(WORD) nms_compare_gaussian(const NmsParams p) { nms_compare<GaussianBox>(p); }

EXPORT constexpr int RESOLVERS = 1024;

// One block.
template <class Shape> DEVICE void nms_resolve(const NmsParams& p) {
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
        u64 absent = __ballot_sync(~0u, p.first + row >= *p.ranking.lens);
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
    Shape* ranked = reinterpret_cast<Shape*>(p.ranked);
#pragma unroll 1
    for (int start = 0; start < len; start += RESOLVERS) {
        int row = start + threadIdx.x;
        bool is_kept = row < len && kept[row / WORD] >> row % WORD & 1;
        Shape box = {};
        i64 label = 0;
        if (is_kept) box = ranked[p.first + row], label = p.labels[p.first + row];
        __syncthreads();
        if (!is_kept) continue;
        i64 place = kept_before[row / WORD] + __popcll(kept[row / WORD] & (1ull << row % WORD) - 1);
        if (p.is_greedy) ranked[place] = box, p.labels[place] = label;
        p.keep[place] = p.ranking.order[p.first + row];
    }
    if (threadIdx.x == 0) p.totals[0] = kept_before[words];
}
FOR_EACH_SHAPE(nms_resolve, RESOLVERS)
