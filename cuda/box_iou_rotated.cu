// The overlap of rotated boxes.
//
// Bounds in float32 rule out most pairs. The rest are worked out in float64: float32 would lose the relative accuracy
// of a slight overlap, and NMS promises to judge by these very values.
#include "gaussian.cuh"
#include "overlap.cuh"
#include "rotated_sketch.cuh"

EXPORT constexpr int ROTATED_ROWS_PER_THREAD = 8;

struct BoundedBox {
    Bounds bounds;
    RotatedBox exact;
};
EXPORT_BYTES(BOUNDED_BOX_BYTES, sizeof(BoundedBox));

template <bool IS_GAUSSIAN> struct Rotated {
    typedef BoundedBox Box;
    typedef double Real;
    static constexpr int NUMBERS = 5, ROWS = ROTATED_ROWS_PER_THREAD;

    static DEVICE Box read(const IouParams& p, const Tensor& boxes, i64 at) {
        const RotatedBox box = RotatedBox::read(boxes, at, boxes.strides[2]);
        return {Sketch::of(box).bounds(p.metric == PROBIOU ? gaussian_stretch(0) : 1), box};
    }

    static DEVICE double value(const IouParams& p, const RotatedBox first, const RotatedBox second) {
        return IS_GAUSSIAN ? probiou(first, second) : overlap(first, second, p.metric);
    }

    static DEVICE void add_gradient(const IouParams& p, const Box& own, const Box& other, double factor, double (&sums)[5]) {
        if (!(own.bounds.shared_with(other.bounds) > 0)) return;
        const RotatedBox partner = other.exact;
        if (IS_GAUSSIAN) add_probiou_gradient(own.exact, partner, factor, sums);
        else if (own.exact.is_near(partner)) add_overlap_gradient(own.exact, partner, p.metric, p.is_swapped, factor, sums);
    }
};

// A block queues the pairs whose bounds meet, and then shares them out, so that the warps that run float64 are full.
template <class Measure> DEVICE void compare_near_boxes(const IouParams& p) {
    constexpr int ROWS = Measure::ROWS;
    __shared__ Band<Measure> bands[BLOCK];
    __shared__ unsigned short queue[BLOCK * ROWS];
    __shared__ u32 queued;
    if (threadIdx.x == 0) queued = 0;
    __syncthreads();
    const i64 step = Band<Measure>::step(p);
    Band<Measure> band;
    if (band.find(p)) {
        bands[threadIdx.x] = band;
        const Bounds bounds = p.box<BoundedBox>(band.other).bounds;
#pragma unroll 1
        for (int pair = threadIdx.x * ROWS; band.own < band.end; pair++, band.own += step, band.at += step * p.iou.strides[1]) {
            if (bounds.shared_with(p.box<BoundedBox>(band.own).bounds) > 0) queue[atomicAdd(&queued, 1u)] = pair;
            else store(p.iou, band.at, 0.f);
        }
    }
    __syncthreads();
#pragma unroll 1
    for (u32 place = threadIdx.x; place < queued; place += BLOCK) {
        const Band<Measure>& found = bands[queue[place] / ROWS];
        const i64 rows = queue[place] % ROWS * step;
        const double value = Measure::value(p, p.box<BoundedBox>(found.own + rows).exact, p.box<BoundedBox>(found.other).exact);
        store(p.iou, found.at + rows * p.iou.strides[1], value);
    }
}

KERNEL(BLOCK) iou_prepare(const IouParams p) { prepare_boxes<Rotated<false>>(p); }
KERNEL(BLOCK) iou_forward(const IouParams p) { compare_near_boxes<Rotated<false>>(p); }
KERNEL(BLOCK) iou_backward(const IouParams p) { sum_gradients<Rotated<false>>(p); }
KERNEL(BLOCK) probiou_forward(const IouParams p) { compare_near_boxes<Rotated<true>>(p); }
KERNEL(BLOCK) probiou_backward(const IouParams p) { sum_gradients<Rotated<true>>(p); }
