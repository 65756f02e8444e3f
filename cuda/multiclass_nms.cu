// Multi-class NMS. A block walks down one image's shortlists, a batch of candidates at a time, until `max_output` are kept.
// Several threads share each candidate's comparisons.
#include "nms.cuh"
#include "shortlist.cuh"

constexpr int BATCH = 256, WORDS = BATCH / 32, SHARES = SHORTLIST / BATCH;

EXPORT struct MulticlassParams {
    Tensor boxes;  // [image][box][class][4]
    Tensor indices, labels, counts;
    Candidates candidates;
    i64 blocks_per_image;  // of the first pass
    i64 class_agnostic, format, max_output;
    i64 room;  // the lesser of `max_output` and the number of candidates
    Criterion criterion;
    char* kept;  // [image][room]
};

template <class F> struct Labelled {
    Box<F> box;
    u32 label;
};
EXPORT_BYTES(KEPT_BYTES, sizeof(Labelled<double>));

KERNEL(BLOCK) multiclass_list(const MulticlassParams p) { list_candidates(p.candidates, u32(p.blocks_per_image)); }

template <class F> DEVICE void multiclass_walk(const MulticlassParams& p) {
    __shared__ Shortlist shortlist;
    __shared__ Labelled<F> batch[BATCH];
    __shared__ u32 unsuppressed[SHARES][WORDS], chosen[WORDS], overlaps[WORDS][BATCH];
    const u32 image = blockIdx.x, own = threadIdx.x % BATCH, share = threadIdx.x / BATCH, word = own / 32, bit = 1u << own % 32;
    Labelled<F>* kept = reinterpret_cast<Labelled<F>*>(p.kept) + image * p.room;
    const bool narrows = p.criterion.narrows();
    auto alive = [&](u32 word) {
        u32 bits = ~0u;
        for (int each = 0; each < SHARES; each++) bits &= unsuppressed[each][word];
        return bits;
    };
    Rank from = {0, 0};
    u32 total = 0, left = p.candidates.passed[image];
#pragma unroll 1
    for (int first = 0, len = 0; total < p.room; first += BATCH) {
        if (first >= len) {
            if (!left) break;
            first = 0, len = shortlist.fill(p.candidates, image, from, left), left -= len;
        }
        bool is_alive = first + own < len;
        u32 index = is_alive ? shortlist.run.ids[first + own] : 0;
        const u32 label = peel(index, u32(p.candidates.classes)), group = p.class_agnostic ? 0 : label;
        if (share == 0) batch[own] = {Box<F>::read(p.boxes, p.boxes.at(image, index, label), p.boxes.strides[3], p.format), group};
        __syncthreads();
        const Box<F> box = batch[own].box;
#pragma unroll 1
        for (u32 k = share; k < total && is_alive; k += SHARES) is_alive = !(kept[k].label == group && suppresses(kept[k].box, box, p.criterion, narrows));
        const u32 living = __ballot_sync(~0u, is_alive);
        if (bit == 1) unsuppressed[share][word] = living;
        __syncthreads();

        // Which later candidates of the batch this one would suppress.
#pragma unroll 1
        for (u32 other = word + share; other < WORDS && alive(word) & bit; other += SHARES) {
            u32 bits = 0;
            for (u32 rest = alive(other) & (other == word ? ~(2 * bit - 1) : ~0u); rest; rest &= rest - 1) {
                const Labelled<F>& later = batch[32 * other + __ffs(rest) - 1];
                if (later.label == group && suppresses(box, later.box, p.criterion, narrows)) bits |= rest & -rest;
            }
            overlaps[other][own] = bits;
        }
        __syncthreads();
        if (threadIdx.x < 32) {
            // Each of the first lanes holds one word of those that are still waiting.
            u32 waiting = own < WORDS ? alive(own) : 0, picked = 0;
#pragma unroll 1
            for (u32 room = u32(p.room) - total, filled; (filled = __ballot_sync(~0u, waiting)) && room; room--) {
                const u32 best_word = __ffs(filled) - 1, best = __ffs(__shfl_sync(~0u, waiting, best_word)) - 1;
                if (own == best_word) picked |= 1u << best;
                if (waiting) waiting &= ~(overlaps[own][32 * best_word + best] | picked);
            }
            if (own < WORDS) chosen[own] = picked;
        }
        __syncthreads();

        u32 place = total + __popc(chosen[word] & bit - 1);
        for (u32 other = 0; other < WORDS; other++) place += other < word ? __popc(chosen[other]) : 0, total += __popc(chosen[other]);
        if (share == 0 && chosen[word] & bit) {
            kept[place].box = box, kept[place].label = group;
            element<i64>(p.indices, p.indices.at(image, place)) = index;
            element<i64>(p.labels, p.labels.at(image, place)) = label;
        }
        __syncthreads();
    }
#pragma unroll 1
    for (i64 place = i64(total) + threadIdx.x; place < p.max_output; place += SHORTLIST) {
        element<i64>(p.indices, p.indices.at(image, place)) = element<i64>(p.labels, p.labels.at(image, place)) = -1;
    }
    if (threadIdx.x == 0) element<i64>(p.counts, p.counts.at(image, 0)) = total;
}
FOR_EACH_REAL(multiclass_walk, SHORTLIST, MulticlassParams)
