// RoIAlign of rotated boxes.
#include "roi_lattice.cuh"

template <class T> DEVICE void rotated_forward(const RotatedParams& p) { pool_rotated<T>(p, StoreFour<T>()); }
FOR_EACH_ACCESS(rotated_forward, RotatedParams)

template <class F> DEVICE void rotated_backward(const RotatedParams& p) {
    const Work work(p, 1, true);
    const i64 image = work.lattice->image;
    if (!work.exists || image < 0) return;
    const F grad = load<F>(p.pooled, work.in_pooled(p));
    accumulate<F>(p.sums, [&](auto add) {
        work.for_each_tap<F>(p, [&](int row, int column, F weight) { add(((image * p.size[0] + row) * p.size[1] + column) * p.channels + work.channel, weight * grad); });
    });
}
FOR_EACH_REAL(rotated_backward, BLOCK, RotatedParams)
