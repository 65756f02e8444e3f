// The overlap of upright boxes, by the formulas of `rust_src/ops/overlap/upright/`.
#include "format.cuh"
#include "overlap.cuh"

constexpr double PI = 3.14159265358979323846, GUARD = 1e-7, ASPECT = 4 / (PI * PI);

template <class F> struct __align__(16) UprightBox { F corners[4], area, angle; };
EXPORT_BYTES(FLOAT_UPRIGHT_BYTES, sizeof(UprightBox<float>));
EXPORT_BYTES(DOUBLE_UPRIGHT_BYTES, sizeof(UprightBox<double>));

template <class F> DEVICE F ratio(F part, F whole) { return whole == 0 ? 0 : part / whole; }
template <class F> DEVICE F squared(F x, F y) { return x * x + y * y; }

// atan(width / height), or 0 for a point.
template <class F> DEVICE F diagonal_angle(F width, F height) {
    const F across = fabs(width), down = fabs(height), shorter = at_most(across, down), longer = at_least(across, down);
    if (!(longer > 0)) return 0;
    const bool is_diagonal = shorter > longer * F(1.4142135623730951 - 1);
    const F tangent = (is_diagonal ? shorter - longer : shorter) / (is_diagonal ? shorter + longer : longer);
    F series = 0;
#pragma unroll
    for (int term = sizeof(F) == 8 ? 19 : 8; term >= 0; term--) series = F(1.0 / (2 * term + 1)) - series * (tangent * tangent);
    const F least = series * tangent + (is_diagonal ? F(PI / 4) : F(0)), angle = across > down ? F(PI / 2) - least : least;
    return (width < 0) == (height < 0) ? angle : -angle;
}

template <class F> struct UprightPair {
    const UprightBox<F>&own, &other;

    // The sides of the intersection and of the box around both, before they are clamped at 0.
    DEVICE F overlap(int axis) const { return at_most(own.corners[axis + 2], other.corners[axis + 2]) - at_least(own.corners[axis], other.corners[axis]); }
    DEVICE F hull(int axis) const { return at_least(own.corners[axis + 2], other.corners[axis + 2]) - at_most(own.corners[axis], other.corners[axis]); }
    DEVICE F inner(int axis) const { return at_least(overlap(axis), F(0)); }
    DEVICE F outer(int axis) const { return at_least(hull(axis), F(0)); }
    DEVICE F side(int axis) const { return own.corners[axis + 2] - own.corners[axis]; }
    DEVICE F offset(int axis) const { return ((own.corners[axis] - other.corners[axis]) + (own.corners[axis + 2] - other.corners[axis + 2])) * F(0.5); }
    DEVICE F shared() const { return inner(0) * inner(1); }
    DEVICE F squared_diagonal() const { return squared(outer(0), outer(1)) + F(GUARD); }
    DEVICE F mismatch() const { return F(ASPECT) * ((own.angle - other.angle) * (own.angle - other.angle)); }
    DEVICE F weight(F iou) const { return ratio(mismatch(), 1 - iou + mismatch() + F(GUARD)); }

    DEVICE F whole(const IouParams& p) const {
        const F total = own.area + other.area;
        return total == total ? whole_area(p.metric, shared(), p.is_swapped ? other.area : own.area, p.is_swapped ? own.area : other.area) : total;
    }
};

template <class F> struct Upright {
    typedef UprightBox<F> Box;
    typedef F Real;
    static constexpr int NUMBERS = 4, ROWS = ROWS_PER_THREAD;

    static DEVICE bool is_chosen(const IouParams& p) { return !p.needs_double || (*p.needs_double != 0) == (sizeof(F) == 8); }

    static DEVICE Box read(const IouParams& p, const Tensor& boxes, i64 at) {
        Box box = {};
        read_numbers(boxes, at, boxes.strides[2], box.corners);
        const F given_area = box.corners[2] * box.corners[3];
        to_corners(p.format, box.corners);
        const F width = box.corners[2] - box.corners[0], height = box.corners[3] - box.corners[1];
        box.area = p.format == XYXY ? width * height : given_area;
        box.angle = p.metric == CIOU ? diagonal_angle(width, height) : 0;
        if (!(width == width && height == height)) box.area = not_a_number<F>();
        return box;
    }

    static DEVICE F value(const IouParams& p, const Box& own, const Box& other) {
        const UprightPair<F> pair = {own, other};
        const F whole = pair.whole(p), iou = ratio(pair.shared(), whole);
        if (p.metric == GIOU) return iou - ratio(pair.outer(0) * pair.outer(1) - whole, pair.outer(0) * pair.outer(1));
        if (p.metric != DIOU && p.metric != CIOU) return iou;
        const F diou = iou - squared(pair.offset(0), pair.offset(1)) / pair.squared_diagonal();
        return p.metric == DIOU ? diou : diou - pair.weight(iou) * pair.mismatch();
    }

    static DEVICE void add_gradient(const IouParams& p, const Box& own, const Box& other, F factor, F (&sums)[4]) {
        const UprightPair<F> pair = {own, other};
        const F whole = pair.whole(p), per_whole = ratio(F(1), whole), iou = pair.shared() * per_whole;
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
