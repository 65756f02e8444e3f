// Passes over a tensor of four axes, the last of which varies fastest.
#include "sums.cuh"

EXPORT struct ElementwiseParams {
    Tensor source, target;
    i64 shape[4];
};

// Calls `visit(offset in source, offset in target)` for this thread's element, if there is one.
template <class Visit> DEVICE void with_element(const ElementwiseParams& p, Visit visit) {
    i64 a = thread_index(), d = peel(a, p.shape[3]), c = peel(a, p.shape[2]), b = peel(a, p.shape[1]);
    if (a < p.shape[0]) visit(p.source.at(a, b, c, d), p.target.at(a, b, c, d));
}

KERNEL(BLOCK) convert(const ElementwiseParams p) {
    with_element(p, [&](i64 from, i64 to) { store(p.target, to, load<double>(p.source, from)); });
}

// Raises the one double in `target` to the largest finite magnitude in `source`. Such doubles are ordered as integers.
KERNEL(BLOCK) largest_magnitude(const ElementwiseParams p) {
    __shared__ u64 largest;
    if (threadIdx.x == 0) largest = 0;
    __syncthreads();
    with_element(p, [&](i64 from, i64) {
        double magnitude = fabs(load_number(p.source, from));
        if (is_finite(magnitude)) atomicMax(&largest, u64(__double_as_longlong(magnitude)));
    });
    __syncthreads();
    if (threadIdx.x == 0) atomicMax(&element<u64>(p.target, 0), largest);
}

// Adds the fixed-point sums to the others.
template <class F> DEVICE void unfix(const Sums& sums) {
    i64 at = thread_index();
    if (at >= sums.len) return;
    const FixedPoint point(sums);
    double scaled = i64(sums.fixed[at * (sizeof(F) / 4)]);
    if (sizeof(F) == 8) scaled += i64(sums.fixed[2 * at + 1]) / point.fine;
    reinterpret_cast<F*>(sums.values)[at] += F(scaled * point.down[0] * point.down[1]);
}
FOR_EACH_REAL(unfix, BLOCK, Sums)
