//! ProbIoU, which takes a rotated box for the Gaussian with the same mean and covariance. As in [`super::rotated`],
//! there are no branches or fused products, and `cuda/gaussian.cuh` gets the same bits.
//!
//! The Bhattacharyya distance is `B = separation + ln(determinant / product) / 2`. Each part is built from sums of
//! squares, so nothing cancels for thin boxes or for nearly equal ones. Only `exp(-B)` is needed, so no logarithm is.

use std::f64::consts::PI;
use std::hint::select_unpredictable as pick;

use super::rotated::RotatedBox;
use crate::series::decay;

/// From this separation on, ProbIoU would be below 1e-35, and is 0. That keeps slow subnormal numbers out of float32.
pub(crate) const FARTHEST: f64 = 80.0;

/// Two boxes, with all lengths multiplied by `scale`.
struct Gaussians {
    scale: f64,
    /// Half the width and height of the first, and of the second.
    sides: [f64; 4],
    /// The first centre less the second, along and across the first box, and then the second.
    offsets: [f64; 4],
    /// The cosine and sine of the angle between them.
    turn: [f64; 2],
    /// How their areas differ, their shapes, and their shapes after a quarter turn.
    mismatch: [f64; 3],
    /// What the determinant would be for equal covariances, and by how much it is more.
    product: f64,
    excess: f64,
    /// One over the determinant of the sum of the covariances, but for a constant factor.
    per_determinant: f64,
    separation: f64,
}

impl Gaussians {
    #[inline(always)]
    fn new(first: RotatedBox, second: RotatedBox) -> Self {
        let scale = first.scale_with(second);
        let (a, b) = (first.half_width * scale, first.half_height * scale);
        let (c, d) = (second.half_width * scale, second.half_height * scale);
        let (x, y) = ((first.x - second.x) * scale, (first.y - second.y) * scale);
        let (u, v) = (x * first.cos + y * first.sin, y * first.cos - x * first.sin);
        let (s, t) = (x * second.cos + y * second.sin, y * second.cos - x * second.sin);
        let cos = first.cos * second.cos + first.sin * second.sin;
        let sin = first.sin * second.cos - first.cos * second.sin;
        let mismatch = [a * b - c * d, a * d - b * c, a * c - b * d];
        let excess = square(mismatch[0]) + square(mismatch[1] * cos) + square(mismatch[2] * sin);
        let product = 4.0 * ((a * b) * (c * d));
        let per_determinant = 1.0 / (product + excess);
        let separation = 0.75 * ((square(b * u) + square(a * v)) + (square(d * s) + square(c * t))) * per_determinant;
        let (sides, offsets, turn) = ([a, b, c, d], [u, v, s, t], [cos, sin]);
        Self { scale, sides, offsets, turn, mismatch, product, excess, per_determinant, separation }
    }

    #[inline(always)]
    fn overlap(&self) -> bool {
        (self.product > 0.0) & (self.separation < FARTHEST)
    }

    /// `exp(-B)`, and the Hellinger distance `sqrt(1 - exp(-B))`. Both are meaningless unless they [`Self::overlap`].
    #[inline(always)]
    fn likeness_and_distance(&self) -> [f64; 2] {
        let ([near, far], alike) = (decay(self.separation), (self.product * self.per_determinant).sqrt());
        [alike * near, (self.excess * self.per_determinant / (1.0 + alike) + alike * far).sqrt()]
    }
}

#[inline(always)]
fn square(value: f64) -> f64 {
    value * value
}

impl RotatedBox {
    /// A larger box. Two boxes have a ProbIoU of 0 if the upright bounds of these do not meet.
    #[inline(always)]
    pub fn halo(self) -> Self {
        // Along an axis, the separation is at least 0.75 times the squared distance over the summed squares of reach.
        let growth = (FARTHEST / 0.75).sqrt();
        Self { half_width: self.half_width * growth, half_height: self.half_height * growth, ..self }
    }

    /// `1 - sqrt(1 - exp(-B))`. It has the same bits either way round, and is 1 for equal boxes.
    #[inline(always)]
    pub fn probiou(self, other: Self) -> f64 {
        let pair = Gaussians::new(self, other);
        let [likeness, distance] = pair.likeness_and_distance();
        pick(pair.overlap(), pick(distance < 0.5, 1.0 - distance, likeness / (1.0 + distance)), 0.0)
    }

    /// The derivatives of [`Self::probiou`] in this box's (cx, cy, w, h, degrees). Equal boxes have none.
    #[inline(always)]
    pub fn probiou_gradient(self, other: Self) -> [f64; 5] {
        let pair = Gaussians::new(self, other);
        let Gaussians { sides: [a, b, c, d], offsets: [u, v, s, t], turn: [cos, sin], mismatch, .. } = pair;
        let [likeness, distance] = pair.likeness_and_distance();
        let by_distance = -0.5 * likeness / distance * pair.per_determinant;
        let (by_offset, by_excess) = (1.5 * by_distance, (1.0 - 2.0 * pair.separation) * by_distance);
        // This is for a relative change of a side, which changes the product alike.
        let by_product = -(pair.separation * pair.product + 0.5 * pair.excess) * by_distance;
        let (parallel, crossed) = (mismatch[1] * (cos * cos), mismatch[2] * (sin * sin));
        let (u_pull, v_pull, s_pull, t_pull) = (b * b * u, a * a * v, d * d * s, c * c * t);
        let wider = by_offset * (a * v * v) + by_excess * (mismatch[0] * b + parallel * d + crossed * c);
        let higher = by_offset * (b * u * u) + by_excess * (mismatch[0] * a - parallel * c - crossed * d);
        let twist = cos * sin * (square(mismatch[2]) - square(mismatch[1]));
        let mut gradient = [
            by_offset
                * ((u_pull * self.cos - v_pull * self.sin) + (s_pull * other.cos - t_pull * other.sin))
                * pair.scale,
            by_offset
                * ((u_pull * self.sin + v_pull * self.cos) + (s_pull * other.sin + t_pull * other.cos))
                * pair.scale,
            (wider + by_product / a) * 0.5 * pair.scale,
            (higher + by_product / b) * 0.5 * pair.scale,
            (by_offset * (u_pull * v - v_pull * u) + by_excess * twist) * (-PI / 180.0),
        ];
        for derivative in &mut gradient {
            *derivative = pick(pair.overlap() & (distance > 0.0), *derivative, 0.0);
        }
        gradient
    }
}
