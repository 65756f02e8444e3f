// The overlap of upright boxes, and its gradient.
#include "overlap.cuh"
#include "upright.cuh"

EXPORT_BYTES(FLOAT_UPRIGHT_BYTES, sizeof(UprightBox<float>));
EXPORT_BYTES(DOUBLE_UPRIGHT_BYTES, sizeof(UprightBox<double>));

template <class F> struct Upright {
    typedef UprightBox<F> Box;
    typedef F Real;
    static constexpr int NUMBERS = 4, ROWS = ROWS_PER_THREAD;

    static DEVICE bool is_chosen(const IouParams& p) { return !p.needs_double || (*p.needs_double != 0) == (sizeof(F) == 8); }

    static DEVICE Box read(const IouParams& p, const Tensor& boxes, i64 at) { return Box::read(boxes, at, p.format, p.metric); }
    static DEVICE F value(const IouParams& p, const Box& own, const Box& other) { return UprightPair<F>{own, other}.value(p.metric, p.is_swapped); }

    static DEVICE void add_gradient(const IouParams& p, const Box& own, const Box& other, F factor, F (&sums)[4]) {
        const UprightPair<F> pair = {own, other};
        const F whole = pair.whole(p.metric, p.is_swapped), per_whole = ratio(F(1), whole), iou = pair.shared() * per_whole;
        F by_shared = p.metric == IOS || p.metric == IOF ? per_whole : (1 + iou) * per_whole;
        F by_area = -iou * per_whole * share_of_whole(p.metric, own.area, other.area, p.is_swapped);
        F by_hull[2] = {}, by_centre[2] = {}, by_side[2] = {}, derivatives[4];
        if (p.metric == GIOU) {
            const F per_hull = ratio(F(1), pair.outer(0) * pair.outer(1));
            by_shared -= per_hull, by_area += per_hull;
            for (int axis = 0; axis < 2; axis++) by_hull[axis] = -(whole * per_hull) * (pair.outer(1 - axis) * per_hull);
        } else if (p.metric == DIOU || p.metric == CIOU) {
            const F per_diagonal = 1 / pair.squared_diagonal(), penalty = squared(pair.offset(0), pair.offset(1)) * per_diagonal;
            for (int axis = 0; axis < 2; axis++)
                by_hull[axis] = 2 * penalty * (pair.outer(axis) * per_diagonal), by_centre[axis] = -pair.offset(axis) * per_diagonal;
        }
        if (p.metric == CIOU) {
            const F by_turn = ratio(pair.weight(iou) * F(2 * ASPECT) * (other.angle - own.angle), squared(pair.side(0), pair.side(1)));
            by_side[0] = by_turn * pair.side(1), by_side[1] = -by_turn * pair.side(0);
        }
        for (int axis = 0; axis < 2; axis++) {
            const F inner = pair.overlap(axis) > 0 ? by_shared * pair.inner(1 - axis) : 0, outer = pair.hull(axis) > 0 ? by_hull[axis] : 0;
            const F low = step(own.corners[axis], other.corners[axis]), high = step(other.corners[axis + 2], own.corners[axis + 2]);
            const F growth = by_area * pair.side(1 - axis) + by_side[axis];
            derivatives[axis] = by_centre[axis] - (inner * low + outer * (1 - low) + growth);
            derivatives[axis + 2] = by_centre[axis] + (inner * high + outer * (1 - high) + growth);
        }
        gradient_from_corners(p.format, derivatives);
        for (int k = 0; k < 4; k++) if (derivatives[k] != 0) sums[k] += factor * derivatives[k];
    }
};

// The commonest call, with no branch on the metric in its loop.
struct PlainIou : Upright<float> {
    static DEVICE float value(const IouParams&, const Box& own, const Box& other) {
        // These maxima skip a NaN, but the area of its box is NaN too.
        auto side = [&](int axis) { return fmaxf(fminf(own.corners[axis + 2], other.corners[axis + 2]) - fmaxf(own.corners[axis], other.corners[axis]), 0); };
        const float shared = side(0) * side(1);
        return ratio(shared, own.area + other.area - shared);
    }
};
KERNEL(BLOCK) upright_forward_iou(const IouParams p) { compare_boxes<PlainIou>(p); }

// Raises the flag if float32 cannot hold some integer.
KERNEL(BLOCK) upright_survey(const IouParams p) {
    Tensor set;
    i64 at;
    if (!p.find_box(set, at) || set.dtype <= F64) return;
    for (int k = 0; k < 4; k++) if (fabs(load_number(set, at + k * set.strides[2])) > 1 << 24) atomicMax(p.needs_double, 1u);
}

template <class F> DEVICE void upright_prepare(const IouParams& p) { if (Upright<F>::is_chosen(p)) prepare_boxes<Upright<F>>(p); }
template <class F> DEVICE void upright_forward(const IouParams& p) { if (Upright<F>::is_chosen(p)) compare_boxes<Upright<F>>(p); }
template <class F> DEVICE void upright_backward(const IouParams& p) { if (Upright<F>::is_chosen(p)) sum_gradients<Upright<F>>(p); }
FOR_EACH_REAL(upright_prepare, BLOCK, IouParams)
FOR_EACH_REAL(upright_forward, BLOCK, IouParams)
FOR_EACH_REAL(upright_backward, BLOCK, IouParams)
