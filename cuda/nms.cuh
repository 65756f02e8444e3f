// What the NMS kernels share.
#pragma once
#include "common.cuh"

// Each image's candidates that passed the score threshold, best first, as `box * classes + class`.
EXPORT struct Ranked {
    u32* order;  // [image][capacity]
    u32* lens;   // [image]
    i64 capacity;
};

template <class F> struct __align__(16) Box {
    F x1, y1, x2, y2;

    // From four numbers that are `step` apart.
    static DEVICE Box read(const Tensor& boxes, i64 at, i64 step) {
        auto corner = [&](int k) { return F(load_number(boxes, at + k * step)); };
        return {corner(0), corner(1), corner(2), corner(3)};
    }
};

// The CPU's formula, operation for operation. `F` holds the threshold exactly.
template <class F> DEVICE bool suppresses(const Box<F>& a, const Box<F>& b, double threshold) {
    F shared = at_least(F(0), at_most(a.x2, b.x2) - at_least(a.x1, b.x1)) * at_least(F(0), at_most(a.y2, b.y2) - at_least(a.y1, b.y1));
    if (shared == 0 && F(threshold) >= 0) return false;
    return shared / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared) > F(threshold);
}
