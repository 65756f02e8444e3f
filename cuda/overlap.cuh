// The overlap of each box of one set with each of another. A gradient is that of the first set.
//
// A `Measure` names its `Box` and its `Real`, says how many `NUMBERS` a box has and how many `ROWS` a thread takes, and
// has the functions `read`, `value` and `add_gradient`.
#pragma once
#include "metric.cuh"

EXPORT constexpr int TEAM = 32;
// A thread that compares upright boxes reads its column's box once for so many rows.
EXPORT constexpr int ROWS_PER_THREAD = 32;

EXPORT struct IouParams {
    Tensor boxes[2];  // [image][box][number]
    Tensor iou;       // or its gradient: [image][first][second], or [image][box] if aligned
    Tensor gradient;
    i64 images, counts[2], aligned, metric, is_swapped, format;
    char* prepared;     // for each image, its first set and then its second
    u32* needs_double;  // null unless the values of integer boxes decide the precision

    DEVICE i64 partners() const { return aligned ? 1 : counts[1]; }

    DEVICE i64 place(i64 image, int set, i64 row) const { return image * (counts[0] + counts[1]) + set * counts[0] + row; }

    template <class Box> DEVICE const Box& box(i64 place) const { return reinterpret_cast<const Box*>(prepared)[place]; }

    // Finds the box that this thread prepares, if there is one.
    DEVICE bool find_box(Tensor& set, i64& at) const {
        i64 image = thread_index(), row = peel(image, counts[0] + counts[1]);
        if (row < counts[0]) set = boxes[0];
        else set = boxes[1], row -= counts[0];
        at = set.at(image, row);
        return image < images;
    }
};

template <class Measure> DEVICE void prepare_boxes(const IouParams& p) {
    Tensor set;
    i64 at;
    if (p.find_box(set, at)) reinterpret_cast<typename Measure::Box*>(p.prepared)[thread_index()] = Measure::read(p, set, at);
}

// The pairs that one thread compares: a box of the second set, and rows of the first that are a `step` apart, so that
// neighbouring threads write neighbouring results however short a row is.
template <class Measure> struct Band {
    i64 own, end, other;  // places among the prepared boxes
    i64 at;               // of the first result

    static DEVICE i64 step(const IouParams& p) { return p.aligned ? p.counts[0] : (p.counts[0] + Measure::ROWS - 1) / Measure::ROWS; }

    // Returns whether this thread has any.
    DEVICE bool find(const IouParams& p) {
        i64 image = thread_index(), column = p.aligned ? 0 : peel(image, p.counts[1]), row = peel(image, step(p));
        if (image >= p.images) return false;
        own = p.place(image, 0, row), end = p.place(image, 1, 0), other = end + (p.aligned ? row : column);
        at = p.iou.at(image, row, column);
        return true;
    }
};

template <class Measure> DEVICE void compare_boxes(const IouParams& p) {
    typedef typename Measure::Box Box;
    const i64 step = Band<Measure>::step(p);
    Band<Measure> band;
    if (!band.find(p)) return;
    const Box other = p.box<Box>(band.other);
    const Box *own = &p.box<Box>(band.own), *end = &p.box<Box>(band.end);
#pragma unroll 1
    for (; own < end; own += step, band.at += step * p.iou.strides[1]) store(p.iou, band.at, Measure::value(p, Box(*own), other));
}

// A team of threads shares out each box's partners, and adds up its sums in a fixed order.
template <class Measure> DEVICE void sum_gradients(const IouParams& p) {
    typedef typename Measure::Box Box;
    typedef typename Measure::Real F;
    __shared__ F shares[Measure::NUMBERS][BLOCK];
    const int team = p.aligned ? 1 : TEAM;
    i64 image = thread_index(), member = peel(image, i64(team)), row = peel(image, p.counts[0]);
    F sums[Measure::NUMBERS] = {};
    if (image < p.images) {
        const Box own = p.box<Box>(p.place(image, 0, row));
#pragma unroll 1
        for (i64 column = member; column < p.partners(); column += team)
            Measure::add_gradient(p, own, p.box<Box>(p.place(image, 1, p.aligned ? row : column)), load<F>(p.iou, p.iou.at(image, row, column)), sums);
    }
    for (int k = 0; k < Measure::NUMBERS; k++) shares[k][threadIdx.x] = sums[k];
    __syncthreads();
#pragma unroll 1
    for (int k = member; k < Measure::NUMBERS && image < p.images; k += team) {
        F total = 0;
#pragma unroll 1
        for (int other = 0; other < team; other++) total += shares[k][threadIdx.x - member + other];
        store(p.gradient, p.gradient.at(image, row, k), total);
    }
}
