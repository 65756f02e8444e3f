//! The metrics of upright boxes and their derivatives, for a vector of pairs. No product is fused, so the IoU has
//! torchvision's bits, and `cuda/upright.cuh` gets the same.

use std::f64::consts::PI;

use fearless_simd::Simd;

use crate::OverlapMetric::{self, Ciou, Diou, Giou, Iof, Ios};
use crate::real::{Real, V};
use crate::vector::{Lanes, Vector};

/// What torchvision adds to the divisors of DIoU and CIoU.
const GUARD: f64 = 1e-7;
/// Scales the squared difference of two diagonals' angles to at most 1.
const ASPECT: f64 = 4.0 / (PI * PI);

#[derive(Clone, Copy)]
pub(crate) struct Boxes<T> {
    low: [T; 2],
    high: [T; 2],
    area: T,
    angle: T,
}

impl<T> Boxes<T> {
    #[inline(always)]
    pub fn from_fields(field: impl Fn(usize) -> T) -> Self {
        Self { low: [field(0), field(1)], high: [field(2), field(3)], area: field(4), angle: field(5) }
    }
}

impl<F: Real> Boxes<&[Lanes<F>]> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, nth: usize) -> Boxes<V<F, S>> {
        let fields = [self.low[0], self.low[1], self.high[0], self.high[1], self.area, self.angle];
        Boxes::from_fields(
            #[inline(always)]
            |field| Vector::load(simd, &fields[field][nth]),
        )
    }
}

/// `array::from_fn` might not be inlined, and would then lack the SIMD level's instructions.
macro_rules! each_axis {
    ($axis:ident => $value:expr) => {
        [
            {
                let $axis = 0;
                $value
            },
            {
                let $axis = 1;
                $value
            },
        ]
    };
}

pub(crate) struct Pairs<F: Real, S: Simd> {
    pub simd: S,
    pub own: Boxes<V<F, S>>,
    pub other: Boxes<V<F, S>>,
    pub metric: OverlapMetric,
    /// Whether `own` is of the caller's second set.
    pub is_swapped: bool,
}

impl<F: Real, S: Simd> Pairs<F, S> {
    #[inline(always)]
    pub fn value(&self) -> V<F, S> {
        let (shared, whole) = self.shared_and_whole();
        let iou = self.ratio(shared, whole);
        match self.metric {
            Giou => {
                let [width, height] = self.clamped(self.hull());
                iou - self.ratio(width * height - whole, width * height)
            }
            Diou | Ciou => {
                let diou = iou - squared::<F, S>(self.offset()) / self.squared_diagonal();
                if self.metric == Diou {
                    return diou;
                }
                let (mismatch, weight) = self.aspect(iou);
                diou - weight * mismatch
            }
            _ => iou,
        }
    }

    /// `grad` times the derivatives of [`Self::value`] in the corners of `own`.
    #[inline(always)]
    pub fn gradient(&self, grad: V<F, S>) -> [V<F, S>; 4] {
        let (Self { own, other, .. }, zero, one) = (self, self.number(0.0), self.number(1.0));
        let (shared, whole) = self.shared_and_whole();
        let (per_whole, sides) = (self.ratio(one, whole), each_axis!(axis => own.high[axis] - own.low[axis]));
        let (iou, hull, overlap) = (shared * per_whole, self.hull(), self.overlap());
        let (mut by_shared, mut by_area) = match self.metric {
            Ios => (per_whole, zero - iou * per_whole * self.step(other.area, own.area)),
            Iof => (per_whole, if self.is_swapped { zero } else { zero - iou * per_whole }),
            _ => ((one + iou) * per_whole, zero - iou * per_whole),
        };
        let (mut by_hull, mut by_centre, mut by_side) = ([zero; 2], [zero; 2], [zero; 2]);
        if self.metric == Giou {
            let hull = self.clamped(hull);
            let per_hull = self.ratio(one, hull[0] * hull[1]);
            (by_shared, by_area) = (by_shared - per_hull, by_area + per_hull);
            by_hull = each_axis!(axis => zero - (whole * per_hull) * (hull[1 - axis] * per_hull));
        } else if matches!(self.metric, Diou | Ciou) {
            let (hull, offset, per_diagonal) = (self.clamped(hull), self.offset(), one / self.squared_diagonal());
            let penalty = squared::<F, S>(offset) * per_diagonal;
            by_hull = each_axis!(axis => (penalty + penalty) * (hull[axis] * per_diagonal));
            by_centre = each_axis!(axis => zero - offset[axis] * per_diagonal);
        }
        if self.metric == Ciou {
            let by_angle = self.aspect(iou).1 * self.number(2.0 * ASPECT) * (other.angle - own.angle);
            let by_turn = self.ratio(by_angle, squared::<F, S>(sides));
            by_side = [by_turn * sides[1], zero - by_turn * sides[0]];
        }
        let [[x1, x2], [y1, y2]] = each_axis!(axis => {
            let inner = V::<F, S>::select(overlap[axis].gt(zero), by_shared * zero.max(overlap[1 - axis]), zero);
            let outer = V::<F, S>::select(hull[axis].gt(zero), by_hull[axis], zero);
            let (low, high) = (self.step(own.low[axis], other.low[axis]), self.step(other.high[axis], own.high[axis]));
            let growth = by_area * sides[1 - axis] + by_side[axis];
            [
                self.chained(by_centre[axis] - (inner * low + outer * (one - low) + growth), grad),
                self.chained(by_centre[axis] + (inner * high + outer * (one - high) + growth), grad),
            ]
        });
        [x1, y1, x2, y2]
    }

    /// The area of the intersection, and what the metric divides it by. That is NaN if either box has a NaN.
    #[inline(always)]
    fn shared_and_whole(&self) -> (V<F, S>, V<F, S>) {
        let ([width, height], own, other) = (self.clamped(self.overlap()), self.own.area, self.other.area);
        let (shared, total) = (width * height, own + other);
        let one_area = match self.metric {
            Ios => own.min(other),
            Iof if self.is_swapped => other,
            Iof => own,
            _ => return (shared, total - shared),
        };
        (shared, V::<F, S>::select(total.le(total), one_area, total))
    }

    /// The sides of the intersection, which are negative for boxes that are apart.
    #[inline(always)]
    fn overlap(&self) -> [V<F, S>; 2] {
        let Self { own, other, .. } = self;
        each_axis!(axis => own.high[axis].min(other.high[axis]) - own.low[axis].max(other.low[axis]))
    }

    /// The sides of the box around both.
    #[inline(always)]
    fn hull(&self) -> [V<F, S>; 2] {
        let Self { own, other, .. } = self;
        each_axis!(axis => own.high[axis].max(other.high[axis]) - own.low[axis].min(other.low[axis]))
    }

    /// From the other's centre to this one's.
    #[inline(always)]
    fn offset(&self) -> [V<F, S>; 2] {
        let (Self { own, other, .. }, half) = (self, self.number(0.5));
        each_axis!(axis => ((own.low[axis] - other.low[axis]) + (own.high[axis] - other.high[axis])) * half)
    }

    #[inline(always)]
    fn squared_diagonal(&self) -> V<F, S> {
        squared::<F, S>(self.clamped(self.hull())) + self.number(GUARD)
    }

    /// How much the aspect ratios differ, and the weight that CIoU gives that.
    #[inline(always)]
    fn aspect(&self, iou: V<F, S>) -> (V<F, S>, V<F, S>) {
        let turn = self.own.angle - self.other.angle;
        let mismatch = self.number(ASPECT) * (turn * turn);
        (mismatch, self.ratio(mismatch, self.number(1.0) - iou + mismatch + self.number(GUARD)))
    }

    #[inline(always)]
    fn number(&self, value: f64) -> V<F, S> {
        Vector::splat(self.simd, F::from_f64(value))
    }

    #[inline(always)]
    fn clamped(&self, sides: [V<F, S>; 2]) -> [V<F, S>; 2] {
        each_axis!(axis => self.number(0.0).max(sides[axis]))
    }

    /// `value`, but 0 where `test` is.
    #[inline(always)]
    fn unless_zero(&self, test: V<F, S>, value: V<F, S>) -> V<F, S> {
        let zero = self.number(0.0);
        V::<F, S>::select(test.le(zero) & zero.le(test), zero, value)
    }

    #[inline(always)]
    fn ratio(&self, part: V<F, S>, whole: V<F, S>) -> V<F, S> {
        self.unless_zero(whole, part / whole)
    }

    /// Boxes that are apart stay without a gradient, even if that of their IoU is infinite, as under a logarithm.
    #[inline(always)]
    fn chained(&self, derivative: V<F, S>, grad: V<F, S>) -> V<F, S> {
        self.unless_zero(derivative, derivative * grad)
    }

    /// 1 where `value` is above `limit`, 0 where it is below, and a half where they are equal.
    #[inline(always)]
    fn step(&self, value: V<F, S>, limit: V<F, S>) -> V<F, S> {
        let otherwise = V::<F, S>::select(limit.gt(value), self.number(0.0), self.number(0.5));
        V::<F, S>::select(value.gt(limit), self.number(1.0), otherwise)
    }
}

#[inline(always)]
fn squared<F: Real, S: Simd>([x, y]: [V<F, S>; 2]) -> V<F, S> {
    x * x + y * y
}
