//! Rotated boxes. Everything is float64, without branches or fused products: a loop over pairs vectorises, and
//! `cuda/rotated.cuh` gets the same bits.
//!
//! An intersection is taken in the frame of one box, where that box is upright. Clamping the other's outline to it
//! gives a closed curve around the intersection, whose area is `∮ x dy`. That is continuous in the corners, so edges
//! that coincide, or nearly, need no special care.

use std::hint::select_unpredictable as pick;

use bytemuck::{Pod, Zeroable};

use super::boxes::Corners;
use crate::OverlapMetric;
use crate::real::Real;

/// All zeros if it is not finite or has a side of 0 or less. Such a box overlaps nothing.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RotatedBox {
    pub x: f64,
    pub y: f64,
    pub half_width: f64,
    pub half_height: f64,
    /// The direction of its width. With y down, a counter-clockwise angle has a negative `sin`.
    pub cos: f64,
    pub sin: f64,
}

/// The same angle, within two turns.
#[inline(always)]
pub(crate) fn reduced(degrees: f64) -> f64 {
    if degrees.abs() <= 720.0 { degrees } else { degrees % 360.0 }
}

/// The direction that is `degrees`, a [`reduced`] angle, counter-clockwise on screen. It is exact at quarter turns.
#[inline(always)]
pub(crate) fn direction(degrees: f64) -> [f64; 2] {
    let quarters = (degrees / 90.0 + 0.5).floor();
    let angle = (90.0 * quarters - degrees) * (std::f64::consts::PI / 180.0);
    // Taylor series, which within an eighth of a turn are as exact as float64.
    let (square, mut cos, mut sin) = (angle * angle, 1.0, 1.0);
    for step in (1..9).rev() {
        let term = f64::from(2 * step);
        cos = 1.0 - cos * square * (1.0 / (term * (term - 1.0)));
        sin = 1.0 - sin * square * (1.0 / (term * (term + 1.0)));
    }
    let (sin, turn) = (sin * angle, quarters - 4.0 * (quarters / 4.0).floor());
    let (is_odd, sign) = ((turn == 1.0) | (turn == 3.0), pick(turn < 2.0, 1.0, -1.0));
    [sign * pick(is_odd, sin, cos), sign * pick(is_odd, -cos, sin)]
}

#[inline(always)]
fn clamp(value: f64, limit: f64) -> f64 {
    value.at_least(-limit).at_most(limit)
}

impl RotatedBox {
    /// `degrees` is a [`reduced`] angle.
    #[inline(always)]
    pub fn new([x, y, width, height, degrees]: [f64; 5]) -> Self {
        let is_finite = x.is_finite() & y.is_finite() & width.is_finite() & height.is_finite() & degrees.is_finite();
        let [cos, sin] = direction(degrees);
        let mut fields = [x, y, width / 2.0, height / 2.0, cos, sin];
        for field in &mut fields {
            *field = pick(is_finite & (width > 0.0) & (height > 0.0), *field, 0.0);
        }
        Self::from_fields(fields)
    }

    #[inline(always)]
    pub fn fields(self) -> [f64; 6] {
        [self.x, self.y, self.half_width, self.half_height, self.cos, self.sin]
    }

    #[inline(always)]
    pub fn from_fields([x, y, half_width, half_height, cos, sin]: [f64; 6]) -> Self {
        Self { x, y, half_width, half_height, cos, sin }
    }

    #[inline(always)]
    pub fn area(self) -> f64 {
        4.0 * self.half_width * self.half_height
    }

    /// Whether `point` is inside it or on its edge.
    #[inline(always)]
    pub fn holds(self, point: [f64; 2]) -> bool {
        let (x, y) = (point[0] - self.x, point[1] - self.y);
        let (along, across) = (x * self.cos + y * self.sin, y * self.cos - x * self.sin);
        (along.abs() <= self.half_width) & (across.abs() <= self.half_height) & (self.half_width > 0.0)
    }

    /// How far it reaches from its centre along x and y.
    #[inline(always)]
    pub fn reach(self) -> [f64; 2] {
        let (cos, sin) = (self.cos.abs(), self.sin.abs());
        [cos * self.half_width + sin * self.half_height, sin * self.half_width + cos * self.half_height]
    }

    /// An upright box around it, with a margin for rounding.
    #[inline(always)]
    pub fn bounds(self) -> Corners<f64> {
        let [across, down] = self.reach();
        let (across, down) = (across * (1.0 + 1e-9) + 1e-15 * self.x.abs(), down * (1.0 + 1e-9) + 1e-15 * self.y.abs());
        [self.x - across, self.y - down, self.x + across, self.y + down]
    }

    /// The power of two that brings the sides of both near 1, so that no area overflows or underflows.
    #[inline(always)]
    pub(super) fn scale_with(self, other: Self) -> f64 {
        let largest = self.half_width.at_least(self.half_height).at_least(other.half_width.at_least(other.half_height));
        f64::from_bits((0x7fe << 52) - (largest.at_most(1e300).to_bits() & 0x7ff << 52))
    }

    /// Intersection over union. It has the same bits either way round.
    #[inline(always)]
    pub fn iou(self, other: Self) -> f64 {
        self.overlap(other, OverlapMetric::Iou)
    }

    /// The intersection over [`OverlapMetric::whole_area`]. The intersection has the same bits either way round.
    #[inline(always)]
    pub fn overlap(self, other: Self, metric: OverlapMetric) -> f64 {
        let (first, second) = (self.fields(), other.fields());
        let mut is_swapped = false;
        for field in 0..6 {
            is_swapped = (first[field] < second[field]) | ((first[field] == second[field]) & is_swapped);
        }
        let (mut frame, mut moved) = (first, second);
        for field in 0..6 {
            frame[field] = pick(is_swapped, second[field], first[field]);
            moved[field] = pick(is_swapped, first[field], second[field]);
        }
        let pair = Pair::new(Self::from_fields(frame), Self::from_fields(moved));
        let (shared, [frame, moved]) = (pair.intersection(), pair.areas());
        let areas = [pick(is_swapped, moved, frame), pick(is_swapped, frame, moved)];
        pick(shared > 0.0, shared / metric.whole_area(shared, areas), 0.0)
    }

    /// The derivatives of [`Self::overlap`] in this box's (cx, cy, w, h, degrees). It is the second if `is_swapped`.
    ///
    /// The intersection grows by how far each edge moves outwards, over the part of it that is inside the other box.
    /// An edge that lies on one of the other's counts half, so equal boxes have no gradient.
    #[inline(always)]
    pub fn overlap_gradient(self, other: Self, metric: OverlapMetric, is_swapped: bool) -> [f64; 5] {
        let pair = Pair::new(other, self);
        let (shared, [other_area, area]) = (pair.intersection(), pair.areas());
        let Self { half_width, half_height, cos, sin, .. } = pair.moved;
        let [right, right_moment] = pair.inside([cos, sin], half_width, half_height);
        let [left, left_moment] = pair.inside([-cos, -sin], half_width, half_height);
        let [below, below_moment] = pair.inside([-sin, cos], half_height, half_width);
        let [above, above_moment] = pair.inside([sin, -cos], half_height, half_width);
        let whole = metric.whole_area(shared, [pick(is_swapped, other_area, area), pick(is_swapped, area, other_area)]);
        // How much of this box's area counts towards the whole.
        let if_smaller = pick(area < other_area, 1.0, pick(area == other_area, 0.5, 0.0));
        let share =
            pick(metric == OverlapMetric::Ios, if_smaller, pick((metric == OverlapMetric::Iof) & is_swapped, 0.0, 1.0));
        let per_square = 1.0 / (whole * whole);
        let by_shared = pick(metric == OverlapMetric::Iou, area + other_area, whole) * per_square;
        let by_area = shared * per_square * share;
        let (along, across) = ((right - left) * by_shared * pair.scale, (below - above) * by_shared * pair.scale);
        let mut gradient = [
            along * self.cos - across * self.sin,
            along * self.sin + across * self.cos,
            ((right + left) * 0.5 * by_shared - 2.0 * half_height * by_area) * pair.scale,
            ((below + above) * 0.5 * by_shared - 2.0 * half_width * by_area) * pair.scale,
            (right_moment + left_moment + below_moment + above_moment) * by_shared * (std::f64::consts::PI / 180.0),
        ];
        for derivative in &mut gradient {
            *derivative = pick(shared > 0.0, *derivative, 0.0);
        }
        gradient
    }
}

/// Two boxes, where the first is upright at the origin.
struct Pair {
    /// Half the sides of the first.
    limits: [f64; 2],
    moved: RotatedBox,
    /// What lengths have been multiplied by.
    scale: f64,
}

impl Pair {
    #[inline(always)]
    fn new(frame: RotatedBox, other: RotatedBox) -> Self {
        let scale = frame.scale_with(other);
        let (x, y) = ((other.x - frame.x) * scale, (other.y - frame.y) * scale);
        let (cos, sin) = (other.cos * frame.cos + other.sin * frame.sin, other.sin * frame.cos - other.cos * frame.sin);
        let moved = RotatedBox {
            x: x * frame.cos + y * frame.sin,
            y: y * frame.cos - x * frame.sin,
            half_width: other.half_width * scale,
            half_height: other.half_height * scale,
            // Parallel boxes keep their exact sides.
            cos: pick(sin == 0.0, 1f64.copysign(cos), cos),
            sin: pick(cos == 0.0, 1f64.copysign(sin), sin),
        };
        Self { limits: [frame.half_width * scale, frame.half_height * scale], moved, scale }
    }

    #[inline(always)]
    fn areas(&self) -> [f64; 2] {
        [4.0 * self.limits[0] * self.limits[1], self.moved.area()]
    }

    #[inline(always)]
    fn intersection(&self) -> f64 {
        let ([a, b], RotatedBox { x, y, half_width, half_height, cos, sin }) = (self.limits, self.moved);
        let (wide, high) = ([half_width * cos, half_width * sin], [-half_height * sin, half_height * cos]);
        let corners = [
            [x + (wide[0] - high[0]), y + (wide[1] - high[1])],
            [x + (wide[0] + high[0]), y + (wide[1] + high[1])],
            [x - (wide[0] - high[0]), y - (wide[1] - high[1])],
            [x - (wide[0] + high[0]), y - (wide[1] + high[1])],
        ];
        let area = (self.swept(corners[0], corners[1]) + self.swept(corners[2], corners[3]))
            + (self.swept(corners[1], corners[2]) + self.swept(corners[3], corners[0]));
        // Boxes that an axis separates get an exact 0, not what rounding leaves of the sum.
        let [across, down] = self.moved.reach();
        let overlaps = (x.abs() < a + across)
            & (y.abs() < b + down)
            & ((x * cos + y * sin).abs() < half_width + (cos.abs() * a + sin.abs() * b))
            & ((y * cos - x * sin).abs() < half_height + (sin.abs() * a + cos.abs() * b));
        pick(overlaps, area.at_most((4.0 * a * b).at_most(self.moved.area())), 0.0)
    }

    /// `∫ x dy` along an edge, with both clamped to the first box.
    #[inline(always)]
    fn swept(&self, from: [f64; 2], to: [f64; 2]) -> f64 {
        let [a, b] = self.limits;
        let (start, end) = (clamp(from[1], b), clamp(to[1], b));
        let slope = (to[0] - from[0]) / (to[1] - from[1]);
        let (first, last) = (from[0] + (start - from[1]) * slope, to[0] + (end - to[1]) * slope);
        let (low, high) = (first.at_most(last), last.at_least(first));
        let (least, most) = (clamp(low, a), clamp(high, a));
        let beyond = (high.at_least(a) - low.at_least(a)) - (high.at_most(-a) - low.at_most(-a));
        let mean = pick(most > least, ((most - least) * (most + least) * 0.5 + a * beyond) / (high - low), least);
        pick(start == end, 0.0, (end - start) * mean)
    }

    /// The length of an edge of the second box that is inside the first, and its moment about the edge's middle.
    #[inline(always)]
    fn inside(&self, normal: [f64; 2], distance: f64, half_length: f64) -> [f64; 2] {
        let middle = [self.moved.x + normal[0] * distance, self.moved.y + normal[1] * distance];
        let tangent = [-normal[1], normal[0]];
        let (mut low, mut high, mut share) = (-half_length, half_length, 1.0);
        for axis in 0..2 {
            let (limit, is_parallel) = (self.limits[axis], tangent[axis] == 0.0);
            let (centre, reach) = (-middle[axis] / tangent[axis], limit / tangent[axis].abs());
            low = pick(is_parallel, low, low.at_least(centre - reach));
            high = pick(is_parallel, high, high.at_most(centre + reach));
            let parallel_share = pick(middle[axis].abs() < limit, 1.0, pick(middle[axis].abs() == limit, 0.5, 0.0));
            share *= pick(is_parallel, parallel_share, 1.0);
        }
        let length = pick(high > low, (high - low) * share, 0.0);
        [length, pick(high > low, length * (high + low) * 0.5, 0.0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directions_are_as_exact_as_the_library_functions() {
        for degrees in (-8000..8000).map(|step| f64::from(step) * 0.137) {
            let ([cos, sin], radians) = (direction(reduced(degrees)), (degrees % 360.0).to_radians());
            assert!((cos - radians.cos()).abs() < 2e-15 && (sin + radians.sin()).abs() < 2e-15, "{degrees}");
        }
        assert_eq!(
            [0.0, 90.0, 180.0, -90.0, 9e15].map(reduced).map(direction),
            [[1., 0.], [0., -1.], [-1., 0.], [0., 1.], [1., 0.]]
        );
    }
}
