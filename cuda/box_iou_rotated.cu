// The overlap of rotated boxes.
#include "gaussian.cuh"
#include "overlap.cuh"

template <bool IS_GAUSSIAN> struct Rotated {
    typedef RotatedBox Box;
    typedef double Real;
    static constexpr int NUMBERS = 5, ROWS = 1;

    static DEVICE Box read(const IouParams&, const Tensor& boxes, i64 at) { return Box::read(boxes, at, boxes.strides[2]); }

    static DEVICE double value(const IouParams& p, const Box& first, const Box& second) {
        return IS_GAUSSIAN ? probiou(first, second) : overlap(first, second, p.metric);
    }

    static DEVICE void add_gradient(const IouParams& p, const Box& own, const Box& other, double factor, double (&sums)[5]) {
        if (IS_GAUSSIAN) add_probiou_gradient(own, other, factor, sums);
        else if (own.is_near(other)) add_overlap_gradient(own, other, p.metric, p.is_swapped, factor, sums);
    }
};

KERNEL(BLOCK) iou_prepare(const IouParams p) { prepare_boxes<Rotated<false>>(p); }
KERNEL(BLOCK) iou_forward(const IouParams p) { compare_boxes<Rotated<false>>(p); }
KERNEL(BLOCK) iou_backward(const IouParams p) { sum_gradients<Rotated<false>>(p); }
KERNEL(BLOCK) probiou_forward(const IouParams p) { compare_boxes<Rotated<true>>(p); }
KERNEL(BLOCK) probiou_backward(const IouParams p) { sum_gradients<Rotated<true>>(p); }
