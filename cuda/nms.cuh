// What the NMS kernels share.
#pragma once
#include "format.cuh"
#include "metric.cuh"
#include "ranking.cuh"

// The rows of a list of scores, best first, and their keys. Those that failed the threshold come last.
EXPORT struct Ranked {
    u32* order;
    u64* keys;

    DEVICE bool has_passed(i64 place) const { return keys[place] != FAILED; }
};

// Integers that are equal just where the labels are. Without labels, all are 0.
DEVICE i64 load_label(const Tensor& idxs, i64 row) {
    return !idxs.data ? 0 : idxs.dtype <= F64 ? i64(load<double>(idxs, idxs.at(row))) : load_integer(idxs, idxs.at(row));
}

// `bad_row`, zero at first, ends as the complement of the first row whose label is not whole.
DEVICE void check_label(const Tensor& idxs, i64 row, u64* bad_row) {
    if (!idxs.data || idxs.dtype > F64) return;
    const double label = load<double>(idxs, idxs.at(row));
    if (double(i64(label)) != label) atomicMax(bad_row, ~u64(row));
}

// When one box suppresses another.
EXPORT struct Criterion {
    double threshold;
    double float_threshold;         // for an IoU in float, which holds it exactly
    const double* largest_integer;  // null unless the boxes are integers: the largest magnitude among them
    i64 metric;

    // Whether boxes that are held as doubles are compared as floats, as integers are that floats hold.
    DEVICE bool narrows() const { return largest_integer && *largest_integer <= 1 << 24; }
};

template <class F> struct __align__(16) Box {
    F x1, y1, x2, y2;

    // From four numbers that are `step` apart.
    static DEVICE Box read(const Tensor& boxes, i64 at, i64 step, i64 format = XYXY) {
        F numbers[4] = {};
        read_numbers(boxes, at, step, numbers);
        to_corners(format, numbers);
        return {numbers[0], numbers[1], numbers[2], numbers[3]};
    }

    DEVICE F area() const { return (x2 - x1) * (y2 - y1); }
    DEVICE bool is_proper() const { return x2 > x1 && area() > 0 && is_finite(area()); }
};

// The CPU's formula, operation for operation.
template <class F> DEVICE bool overlaps_more(const Box<F>& a, const Box<F>& b, i64 metric, F threshold) {
    F shared = at_least(F(0), at_most(a.x2, b.x2) - at_least(a.x1, b.x1)) * at_least(F(0), at_most(a.y2, b.y2) - at_least(a.y1, b.y1));
    if (shared == 0 && threshold >= 0) return false;
    if (metric == IOS && !(a.is_proper() && b.is_proper())) return 0 > threshold;
    return shared / whole_area(metric, shared, a.area(), b.area()) > threshold;
}

// `narrows` is what the criterion says, asked once outside the loops.
DEVICE bool suppresses(const Box<float>& a, const Box<float>& b, const Criterion& criterion, bool) {
    return overlaps_more(a, b, criterion.metric, float(criterion.float_threshold));
}

DEVICE bool suppresses(const Box<double>& a, const Box<double>& b, const Criterion& criterion, bool narrows) {
    auto narrow = [](const Box<double>& box) { return Box<float>{float(box.x1), float(box.y1), float(box.x2), float(box.y2)}; };
    return narrows ? suppresses(narrow(a), narrow(b), criterion, true) : overlaps_more(a, b, criterion.metric, criterion.threshold);
}
