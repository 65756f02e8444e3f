//! The kinds of box that the search works on. Each type stands for one metric too, so no loop has to ask which.

use bytemuck::{Pod, TransparentWrapper, Zeroable};

use crate::OverlapMetric;
use crate::dtype::Scalar;
use crate::geometry::boxes::{self, Corners};
use crate::geometry::rotated::RotatedBox;
use crate::real::Real;

/// A box that is less than this many times as long as it is wide fills much of its bounds.
const THIN: f64 = 4.0;

/// The points whose product with `normal` is within `limits`.
#[derive(Clone, Copy)]
pub(super) struct Corridor<F> {
    pub normal: [F; 2],
    pub limits: [F; 2],
}

pub(super) trait NmsBox: Pod + Send + Sync {
    type Real: Real;
    /// Whether it is its own bounds. If not, bounds only rule pairs out, and [`Self::overlap`] decides the rest.
    const IS_UPRIGHT: bool;
    const METRIC: OverlapMetric = OverlapMetric::Iou;
    /// Two boxes whose bounds do not meet have no overlap above the threshold.
    fn bounds(self) -> Corners<Self::Real>;
    fn area(self) -> Self::Real;
    fn overlap(self, other: Self) -> Self::Real;

    /// What the limit that bounds and areas set on an overlap is above, if the overlap is above `threshold`.
    fn limit_for(threshold: Self::Real) -> Self::Real {
        if Self::IS_UPRIGHT { threshold } else { threshold * Self::Real::from_f64(1.0 - 1e-6) }
    }

    /// What holds the centre of every box that overlaps it by more than `limit`, if its bounds say much less than that.
    #[inline(always)]
    fn corridor(self, _limit: Self::Real) -> Option<Corridor<Self::Real>> {
        None
    }

    /// Where its bounds start and end along x (0) or y (1).
    #[inline(always)]
    fn extent(self, axis: usize) -> [Self::Real; 2] {
        let [x1, y1, x2, y2] = self.bounds();
        if axis == 0 { [x1, x2] } else { [y1, y2] }
    }

    /// Whether it can have an overlap above 0 with any other.
    #[inline(always)]
    fn is_proper(self) -> bool {
        boxes::is_proper(self.bounds()) & (Self::IS_UPRIGHT || self.area() > Real::ZERO)
    }
}

impl<F: Real> NmsBox for Corners<F> {
    type Real = F;
    const IS_UPRIGHT: bool = true;

    #[inline(always)]
    fn bounds(self) -> Self {
        self
    }
    #[inline(always)]
    fn area(self) -> F {
        boxes::area(self)
    }
    #[inline(always)]
    fn overlap(self, other: Self) -> F {
        boxes::iou(self, other)
    }
}

impl NmsBox for RotatedBox {
    type Real = f64;
    const IS_UPRIGHT: bool = false;

    #[inline(always)]
    fn bounds(self) -> Corners<f64> {
        RotatedBox::bounds(self)
    }
    #[inline(always)]
    fn area(self) -> f64 {
        RotatedBox::area(self)
    }
    /// Not inlined: few pairs come this far, from many places.
    #[inline(never)]
    fn overlap(self, other: Self) -> f64 {
        RotatedBox::iou(self, other)
    }

    /// The strip between its long sides holds more than `limit` of the other box, which is densest at its own centre. So
    /// that centre is at most `(1 - limit) / limit` times as far from the middle of the strip as those sides, or inside it.
    #[inline(always)]
    fn corridor(self, limit: f64) -> Option<Corridor<f64>> {
        let Self { x, y, half_width, half_height, cos, sin } = self;
        if half_width.at_least(half_height) < THIN * half_width.at_most(half_height) {
            return None;
        }
        let (normal, thickness) =
            if half_height < half_width { ([-sin, cos], half_height) } else { ([cos, sin], half_width) };
        // For the same reason the other box is at most `2 / limit` times as long, which limits the rounding of its bounds.
        let rounding = 1e-14 * (x.abs() + y.abs() + (half_width + half_height) / limit);
        let (middle, reach) =
            (x * normal[0] + y * normal[1], thickness * 1f64.at_least((1.0 - limit) / limit) * (1.0 + 1e-6) + rounding);
        let [across, down] = self.reach();
        (2.0 * reach < across.at_most(down)).then_some(Corridor { normal, limits: [middle - reach, middle + reach] })
    }
}

/// A box that is compared by the intersection over the smaller area.
#[derive(Clone, Copy, Pod, Zeroable, TransparentWrapper)]
#[repr(transparent)]
pub(super) struct BySmaller<B>(B);

impl<F: Real> NmsBox for BySmaller<Corners<F>> {
    type Real = F;
    const IS_UPRIGHT: bool = true;
    const METRIC: OverlapMetric = OverlapMetric::Ios;

    #[inline(always)]
    fn bounds(self) -> Corners<F> {
        self.0
    }
    #[inline(always)]
    fn area(self) -> F {
        boxes::area(self.0)
    }
    #[inline(always)]
    fn overlap(self, other: Self) -> F {
        match self.is_proper() & other.is_proper() {
            true => boxes::intersection(self.0, other.0) / self.area().at_most(other.area()),
            false => F::ZERO,
        }
    }
}

impl NmsBox for BySmaller<RotatedBox> {
    type Real = f64;
    const IS_UPRIGHT: bool = false;
    const METRIC: OverlapMetric = OverlapMetric::Ios;

    #[inline(always)]
    fn bounds(self) -> Corners<f64> {
        self.0.bounds()
    }
    #[inline(always)]
    fn area(self) -> f64 {
        self.0.area()
    }
    #[inline(never)]
    fn overlap(self, other: Self) -> f64 {
        self.0.overlap(other.0, Self::METRIC)
    }
}
