//! The kinds of box that greedy NMS works on.

use bytemuck::Pod;

use crate::geometry::boxes::{self, Corners};
use crate::geometry::rotated::RotatedBox;
use crate::real::Real;

pub(super) trait Shape: Pod + Send + Sync {
    type Real: Real;
    /// Whether it is its own bounds. If not, bounds only rule pairs out, and [`Self::iou`] decides the rest.
    const IS_UPRIGHT: bool;
    fn bounds(self) -> Corners<Self::Real>;
    fn area(self) -> Self::Real;
    fn iou(self, other: Self) -> Self::Real;

    /// Where its bounds start and end along x (0) or y (1).
    #[inline(always)]
    fn extent(self, axis: usize) -> [Self::Real; 2] {
        let [x1, y1, x2, y2] = self.bounds();
        if axis == 0 { [x1, x2] } else { [y1, y2] }
    }

    /// Whether it can have an IoU above 0 with any other.
    #[inline(always)]
    fn is_proper(self) -> bool {
        boxes::is_proper(self.bounds()) & (Self::IS_UPRIGHT || self.area() > Real::ZERO)
    }
}

impl<F: Real> Shape for Corners<F> {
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
    fn iou(self, other: Self) -> F {
        boxes::iou(self, other)
    }
}

impl Shape for RotatedBox {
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
    fn iou(self, other: Self) -> f64 {
        RotatedBox::iou(self, other)
    }
}
