//! The samples of a rotated RoI: a lattice that turns with it, counted from its centre.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, mask64x8};

use crate::geometry::rotated::{RotatedBox, direction, reduced};
use crate::ops::roi::bins::Sampling;
use crate::ops::roi::regions::{Level, Region, Roi, RoiSet};

/// A RoI as the caller gave it.
#[derive(Clone, Copy)]
pub(crate) struct Rotated {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    degrees: f64,
}

impl Region for Rotated {
    const NUMBERS: usize = 5;
    const IS_UPRIGHT: bool = false;

    fn new(numbers: &[f64]) -> Self {
        Self { x: numbers[0], y: numbers[1], width: numbers[2], height: numbers[3], degrees: numbers[4] }
    }

    fn sides(&self) -> [f64; 2] {
        [self.height, self.width]
    }

    fn area(&self, double: bool) -> f64 {
        if double { self.width * self.height } else { (self.width as f32 * self.height as f32).into() }
    }
}

/// The lattice along the RoI's height or its width.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    /// For each bin. Not an integer type, because a vast box has more than any can count.
    pub samples: f64,
    /// Half the samples of all bins.
    pub half: f64,
    /// From one sample to the next, as (y, x) on the map.
    pub step: [f64; 2],
}

/// Samples `first`, `first + 1` and so on, in steps from the centre.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub first: f64,
    pub count: usize,
}

#[derive(Clone)]
pub(crate) struct Lattice {
    /// As (y, x), like all pairs here.
    pub centre: [f64; 2],
    pub sides: [Side; 2],
    pub map: [f64; 2],
    /// Along each axis, the first and the last position at which a sample reads the map.
    limits: [[f64; 2]; 2],
    /// The rows and columns that hold every pixel that it reads. Neither is empty.
    pub window: [Range<usize>; 2],
    /// No line has more samples on the map than this.
    most: f64,
}

impl Lattice {
    /// `None` if the RoI reads nothing.
    pub fn new(set: &RoiSet<Rotated>, roi: &Roi<Rotated>) -> Option<Self> {
        let Rotated { x, y, width, height, degrees } = roi.region?;
        let (Level { size, scale }, sampling @ Sampling { ratio, .. }) = (set.levels[roi.level], set.rule.sampling());
        if sampling.is_crop && width.min(height) <= 0.0 {
            return None;
        }
        let ([cos, sin], map) = (direction(reduced(degrees)), size.map(|side| side as f64));
        let side = |length: f64, bins: usize, along: [f64; 2]| {
            // The count is rounded as `roi_align` rounds it.
            let narrow = f64::from(length as f32 * scale as f32 / bins as f32);
            let bin_size = length * scale / bins as f64;
            let adaptive = if set.double || !narrow.is_finite() { bin_size } else { narrow }.ceil();
            let samples = if ratio > 0 { f64::from(ratio) } else { adaptive };
            Side { samples, half: samples * bins as f64 / 2.0, step: along.map(|part| part * (bin_size / samples)) }
        };
        let sides = [side(height, set.bins[0], [cos, -sin]), side(width, set.bins[1], [sin, cos])];
        let (x, y, half_width, half_height) =
            (x * scale - 0.5, y * scale - 0.5, (width * scale).abs() / 2.0, (height * scale).abs() / 2.0);
        let [x1, y1, x2, y2] = RotatedBox { x, y, half_width, half_height, cos, sin }.bounds();
        let reaches_map = y2 >= -1.0 && x2 >= -1.0 && y1 <= map[0] && x1 <= map[1];
        let pixels = |low: f64, high: f64, size: usize| {
            (low as usize).min(size - 1)..(high as usize).saturating_add(2).min(size)
        };
        // Adaptive samples are more than half a pixel apart, unless a bin has only one.
        let most = if ratio > 0 {
            f64::INFINITY
        } else {
            2.0 * (map[0] + map[1]) + 16.0 + set.bins[0].max(set.bins[1]) as f64
        };
        (reaches_map && sides.iter().all(|side| side.samples > 0.0 && side.half.is_finite())).then(|| Self {
            centre: [y, x],
            sides,
            map,
            limits: size.map(|side| sampling.limits(side)),
            window: [pixels(y1, y2, size[0]), pixels(x1, x2, size[1])],
            most,
        })
    }

    pub fn samples_per_bin(&self) -> f64 {
        self.sides[0].samples * self.sides[1].samples
    }

    /// The position of the middle of a row of samples, which is `row` steps from the centre.
    #[inline(always)]
    pub fn middle_of(&self, row: f64) -> [f64; 2] {
        [self.centre[0] + row * self.sides[0].step[0], self.centre[1] + row * self.sides[0].step[1]]
    }

    /// The samples that are `steps` along the row whose middle is at `origin`, and whether each reads the map.
    #[inline(always)]
    pub fn positions<S: Simd>(&self, origin: [f64; 2], steps: f64x8<S>) -> ([f64x8<S>; 2], mask64x8<S>) {
        let (y, x) = (steps * self.sides[1].step[0] + origin[0], steps * self.sides[1].step[1] + origin[1]);
        let [[top, bottom], [left, right]] = self.limits;
        ([y, x], y.simd_ge(top) & x.simd_ge(left) & y.simd_le(bottom) & x.simd_le(right))
    }

    /// The rows of samples that may meet the map.
    #[inline(always)]
    pub fn rows(&self) -> Stretch {
        let [y, x] = self.sides[0].step;
        let middle = (self.map[0] / 2.0 - 0.5 - self.centre[0]) * y + (self.map[1] / 2.0 - 0.5 - self.centre[1]) * x;
        let (reach, square) = (((self.map[0] + 1.0) * y.abs() + (self.map[1] + 1.0) * x.abs()) / 2.0, y * y + x * x);
        self.between(0, (middle - reach) / square, (middle + reach) / square)
    }

    /// Those of [`Self::rows`] that may have a sample between two `heights`.
    #[inline(always)]
    pub fn rows_between(&self, heights: [f64; 2]) -> Stretch {
        let (all, [down, across]) = (self.rows(), self.sides);
        let slant = across.half * across.step[0].abs();
        // Where a box is vast, rounding would outgrow the margin below.
        if down.step[0].abs() <= 1e-6 || slant + self.centre[0].abs() > 1e9 {
            return all;
        }
        let [a, b] = [heights[0] - slant, heights[1] + slant].map(|height| (height - self.centre[0]) / down.step[0]);
        // Counted from the first of all, with a margin. The casts saturate.
        let (start, end) = ((a.min(b) - all.first - 2.0) as usize, (a.max(b) - all.first + 3.0) as usize);
        Stretch { first: all.first + start as f64, count: end.min(all.count).saturating_sub(start) }
    }

    /// The samples that may be on the map and between two `heights`, of the row whose middle is at `origin`.
    #[inline(always)]
    pub fn columns(&self, origin: [f64; 2], heights: [f64; 2]) -> Stretch {
        let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
        for axis in (0..2).filter(|&axis| self.sides[1].half > 16.0 && self.sides[1].step[axis].abs() > 1e-6) {
            let edges = if axis == 0 { heights } else { [-1.0, self.map[1]] };
            let [a, b] = edges.map(|edge| (edge - origin[axis]) / self.sides[1].step[axis]);
            (low, high) = (low.max(a.min(b)), high.min(a.max(b)));
        }
        self.between(1, low, high)
    }

    /// The samples along a side from `low` to `high` steps, with a margin. NaN is no limit.
    #[inline(always)]
    fn between(&self, side: usize, low: f64, high: f64) -> Stretch {
        let Side { half, step, .. } = self.sides[side];
        let (low, high) = if step[0].abs() + step[1].abs() < 1e-6 { (-half, half) } else { (low, high) };
        // With an even number of samples, they are at half steps.
        let first = (low.floor() - 1.5 + (half - half.floor())).max(0.5 - half);
        Stretch { first, count: ((high + 2.0).min(half + 0.5) - first).min(self.most) as usize }
    }
}
