// Multi-class NMS. A block walks down one image's ranking, a candidate for each thread, until `max_output` are kept.
#include "nms.cuh"

constexpr int WORDS = BLOCK / 32;

EXPORT struct MulticlassParams {
    Tensor boxes;  // [image][box][class][4]
    Tensor indices, labels, counts;
    Ranked ranking;
    i64 classes, class_agnostic, format, max_output;
    i64 room;  // the lesser of `max_output` and the number of candidates
    Criterion criterion;
    char* kept;  // [image][room]
};

template <class F> struct Labelled {
    Box<F> box;
    u32 label;
};
EXPORT_BYTES(KEPT_BYTES, sizeof(Labelled<double>));

template <class F> DEVICE void multiclass_walk(const MulticlassParams& p) {
    __shared__ Labelled<F> batch[BLOCK];
    __shared__ u32 alive[WORDS], chosen[WORDS], overlaps[WORDS][BLOCK];
    const i64 image = blockIdx.x, len = p.ranking.lens[image];
    const u32 word = threadIdx.x / 32, bit = 1u << threadIdx.x % 32;
    Labelled<F>* kept = reinterpret_cast<Labelled<F>*>(p.kept) + image * p.room;
    const bool narrows = p.criterion.narrows();
    i64 total = 0;
#pragma unroll 1
    for (i64 first = 0; first < len && total < p.room; first += BLOCK) {
        bool is_alive = first + threadIdx.x < len;
        u32 index = 0, label = 0;
        Box<F> box = {};
        if (is_alive) {
            index = p.ranking.order[image * p.ranking.capacity + first + threadIdx.x], label = peel(index, u32(p.classes));
            box = Box<F>::read(p.boxes, p.boxes.at(image, index, label), p.boxes.strides[3], p.format);
        }
        const u32 group = p.class_agnostic ? 0 : label;
        batch[threadIdx.x].box = box, batch[threadIdx.x].label = group;
#pragma unroll 1
        for (i64 k = 0; k < total && is_alive; k++) is_alive = !(kept[k].label == group && suppresses(kept[k].box, box, p.criterion, narrows));
        const u32 living = __ballot_sync(~0u, is_alive);
        if (bit == 1) alive[word] = living;
        __syncthreads();

        // Which later candidates of the batch this one would suppress.
#pragma unroll 1
        for (u32 other = word; other < WORDS && is_alive; other++) {
            u32 bits = 0;
            for (u32 rest = alive[other] & (other == word ? ~(2 * bit - 1) : ~0u); rest; rest &= rest - 1) {
                const Labelled<F>& later = batch[32 * other + __ffs(rest) - 1];
                if (later.label == group && suppresses(box, later.box, p.criterion, narrows)) bits |= rest & -rest;
            }
            overlaps[other][threadIdx.x] = bits;
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            u32 waiting[WORDS];
            i64 room = p.room - total;
            for (int own = 0; own < WORDS; own++) waiting[own] = alive[own];
#pragma unroll
            for (int own = 0; own < WORDS; own++) {
                u32 picked = 0;
                for (; waiting[own] && room; room--) {
                    const int best = __ffs(waiting[own]) - 1;
                    picked |= 1u << best, waiting[own] &= ~picked;
#pragma unroll
                    for (int other = own; other < WORDS; other++) waiting[other] &= ~overlaps[other][32 * own + best];
                }
                chosen[own] = picked;
            }
        }
        __syncthreads();

        i64 place = total + __popc(chosen[word] & bit - 1);
        for (u32 other = 0; other < WORDS; other++) place += other < word ? __popc(chosen[other]) : 0, total += __popc(chosen[other]);
        if (chosen[word] & bit) {
            kept[place].box = box, kept[place].label = group;
            element<i64>(p.indices, p.indices.at(image, place)) = index;
            element<i64>(p.labels, p.labels.at(image, place)) = label;
        }
        __syncthreads();
    }
    for (i64 place = total + threadIdx.x; place < p.max_output; place += BLOCK) {
        element<i64>(p.indices, p.indices.at(image, place)) = element<i64>(p.labels, p.labels.at(image, place)) = -1;
    }
    if (threadIdx.x == 0) element<i64>(p.counts, p.counts.at(image, 0)) = total;
}
FOR_EACH_REAL(multiclass_walk, BLOCK, MulticlassParams)
