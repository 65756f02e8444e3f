//! Axis-aligned boxes, as `[x1, y1, x2, y2]`.

use crate::real::Real;

pub(crate) type Corners<F> = [F; 4];

#[inline(always)]
pub(crate) fn area<F: Real>([x1, y1, x2, y2]: Corners<F>) -> F {
    (x2 - x1) * (y2 - y1)
}

/// Whether a box can have an IoU above 0 with any other: it is finite, upright and not empty.
#[inline(always)]
pub(crate) fn is_proper<F: Real>(corners: Corners<F>) -> bool {
    let area = area(corners);
    (corners[2] > corners[0]) & (area > F::ZERO) & (area < F::INFINITY)
}

/// The area that two boxes share.
#[inline(always)]
pub(crate) fn intersection<F: Real>(a: Corners<F>, b: Corners<F>) -> F {
    let overlap = |axis: usize| F::ZERO.at_least(a[axis + 2].at_most(b[axis + 2]) - a[axis].at_least(b[axis]));
    overlap(0) * overlap(1)
}

/// Intersection over union, by the plain formula whatever the boxes.
#[inline(always)]
pub(crate) fn iou<F: Real>(a: Corners<F>, b: Corners<F>) -> F {
    let intersection = intersection(a, b);
    intersection / (area(a) + area(b) - intersection)
}
