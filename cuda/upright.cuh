// The metrics of upright boxes, by the formulas of `rust_src/geometry/pair.rs`.
#pragma once
#include "format.cuh"
#include "metric.cuh"
#include "series.cuh"

constexpr double GUARD = 1e-7, ASPECT = 4 / (PI * PI);

template <class F> DEVICE F ratio(F part, F whole) { return whole == 0 ? 0 : part / whole; }
template <class F> DEVICE F squared(F x, F y) { return x * x + y * y; }

template <class F> struct __align__(16) UprightBox {
    F corners[4], area, angle;

    // From a tensor whose third axis holds a box's numbers.
    static DEVICE UprightBox read(const Tensor& boxes, i64 at, i64 format, i64 metric) {
        UprightBox box = {};
        read_numbers(boxes, at, boxes.strides[2], box.corners);
        const F given_area = box.corners[2] * box.corners[3];
        to_corners(format, box.corners);
        const F width = box.corners[2] - box.corners[0], height = box.corners[3] - box.corners[1];
        box.area = format == XYXY ? width * height : given_area;
        box.angle = metric == CIOU ? diagonal_angle(width, height) : 0;
        if (!(width == width && height == height)) box.area = not_a_number<F>();
        return box;
    }
};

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

    DEVICE F whole(i64 metric, bool is_swapped) const {
        const F total = own.area + other.area;
        return total == total ? whole_area(metric, shared(), is_swapped ? other.area : own.area, is_swapped ? own.area : other.area) : total;
    }

    DEVICE F value(i64 metric, bool is_swapped) const {
        const F divisor = whole(metric, is_swapped), iou = ratio(shared(), divisor);
        if (metric == GIOU) return iou - ratio(outer(0) * outer(1) - divisor, outer(0) * outer(1));
        if (metric != DIOU && metric != CIOU) return iou;
        const F diou = iou - squared(offset(0), offset(1)) / squared_diagonal();
        return metric == DIOU ? diou : diou - weight(iou) * mismatch();
    }
};
