//! Rotated boxes that are compared by ProbIoU.
//!
//! A ProbIoU above `t` is a Bhattacharyya distance `B` below `-ln(t (2 - t))`. That limits two things. Along any axis,
//! `B` is at least `d² / 4(s₁² + s₂²)`, for centres `d` apart and standard deviations `s`: so with bounds that reach
//! `2 s sqrt(B)` from each centre, the squares of the two reaches add up to more than `d²`, and the bounds meet. And
//! `exp(-B)` is at most `2 sqrt(r) / (1 + r)`, where `r` is the ratio of the areas.

use bytemuck::{Pod, Zeroable};

use super::nms_box::NmsBox;
use crate::geometry::boxes::Corners;
use crate::geometry::gaussian::FARTHEST;
use crate::geometry::rotated::RotatedBox;
use crate::memory::Scratch;
use crate::{OverlapMetric, Result};

/// A box with the bounds that one threshold gives it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BoundedGaussian {
    shape: RotatedBox,
    reach: [f64; 2],
}

/// What `exp(-B)` is above at this threshold, with room for rounding.
fn least_likeness(threshold: f64) -> f64 {
    let threshold = threshold.clamp(0.0, 1.0);
    threshold * (2.0 - threshold) * (1.0 - 1e-6)
}

impl BoundedGaussian {
    pub fn all(boxes: &[RotatedBox], threshold: f64) -> Result<Scratch<Self>> {
        let most_distance = (-least_likeness(threshold).ln()).min(FARTHEST + 1.0);
        // A standard deviation is half a side over the root of 3.
        let factor = 2.0 * (most_distance / 3.0).sqrt();
        let mut bounded = Scratch::new(&[boxes.len()])?;
        for (target, &shape) in bounded.iter_mut().zip(boxes) {
            let RotatedBox { x, y, half_width, half_height, cos, sin } = shape;
            let reach = [(x, cos, sin), (y, sin, cos)].map(|(centre, along, across)| {
                factor * length(along * half_width, across * half_height) + 1e-15 * centre.abs()
            });
            *target = Self { shape, reach };
        }
        Ok(bounded)
    }
}

/// `hypot`, which is slow, only where a square leaves the range of float64.
fn length(x: f64, y: f64) -> f64 {
    let square = x * x + y * y;
    if square.is_normal() { square.sqrt() } else { x.hypot(y) }
}

impl NmsBox for BoundedGaussian {
    type Real = f64;
    const IS_UPRIGHT: bool = false;
    const METRIC: OverlapMetric = OverlapMetric::ProbIou;

    #[inline(always)]
    fn bounds(self) -> Corners<f64> {
        let Self { shape: RotatedBox { x, y, .. }, reach: [across, down] } = self;
        [x - across, y - down, x + across, y + down]
    }
    #[inline(always)]
    fn area(self) -> f64 {
        self.shape.area()
    }
    #[inline(never)]
    fn overlap(self, other: Self) -> f64 {
        self.shape.probiou(other.shape)
    }

    /// The least ratio of the areas.
    fn limit_for(threshold: f64) -> f64 {
        let likeness = least_likeness(threshold);
        (likeness / (1.0 + (1.0 - likeness * likeness).sqrt())).powi(2)
    }
}
