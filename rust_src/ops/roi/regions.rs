//! Regions of interest and their maps, once checked.

use super::bins::{BinRule, BinWeights, Extent};
use crate::Result;
use crate::geometry::boxes::{self, Corners};
use crate::real::Real;

/// A kind of box.
pub(crate) trait Region: Copy + Sync {
    /// How many numbers describe one.
    const NUMBERS: usize;
    const IS_UPRIGHT: bool;
    fn new(numbers: &[f64]) -> Self;
    /// Its height and its width.
    fn sides(&self) -> [f64; 2];
    /// Computed in float64 if `double`, and in float32 otherwise.
    fn area(&self, double: bool) -> f64;
}

/// The box of every variant but the rotated one.
pub(crate) type Upright = Corners<f64>;

/// Whether float32 holds them exactly. Large integers that it does not hold must not be rounded.
fn fit_float32(corners: &[f64]) -> bool {
    corners.iter().all(|&corner| f64::from(corner as f32) == corner)
}

impl Region for Upright {
    const NUMBERS: usize = 4;
    const IS_UPRIGHT: bool = true;

    fn new(numbers: &[f64]) -> Self {
        [numbers[0], numbers[1], numbers[2], numbers[3]]
    }

    fn sides(&self) -> [f64; 2] {
        [self[3] - self[1], self[2] - self[0]]
    }

    fn area(&self, double: bool) -> f64 {
        if double || !fit_float32(self) {
            boxes::area(*self)
        } else {
            boxes::area(self.map(|corner| corner as f32)).into()
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Roi<R = Upright> {
    /// Which of the feature maps it reads.
    pub level: usize,
    pub image: usize,
    /// `None` if a coordinate is not finite. Such a RoI gives NaN, and no gradient.
    pub region: Option<R>,
}

impl<R> Roi<R> {
    /// What its bins hold if they read nothing.
    pub fn value_without_pixels<F: Real>(&self) -> F {
        if self.region.is_some() { F::ZERO } else { F::NAN }
    }
}

/// One feature map of a RoI operator.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Level {
    /// Height and width, from 1 to `i32::MAX`.
    pub size: [usize; 2],
    pub scale: f64,
}

/// The RoIs of one call, with all that their bins depend on.
pub(crate) struct RoiSet<R = Upright> {
    pub rois: Vec<Roi<R>>,
    pub rule: BinRule,
    pub levels: Vec<Level>,
    /// Bins down and across, at least 1.
    pub bins: [usize; 2],
    /// Whether bins are placed in float64.
    pub double: bool,
}

impl RoiSet {
    /// Overwrites the weights of the rows and of the columns. A RoI that is not finite has no bins.
    #[inline(always)]
    pub fn weigh(&self, roi: &Roi, weights: &mut [BinWeights; 2]) -> Result<()> {
        weights.iter_mut().for_each(BinWeights::clear);
        for (weights, extent) in weights.iter_mut().zip(self.extents(roi).into_iter().flatten()) {
            self.rule.weigh(extent, weights)?;
        }
        Ok(())
    }

    /// The vertical and horizontal extent of a RoI, if it is finite.
    #[inline]
    pub fn extents(&self, roi: &Roi) -> Option<[Extent; 2]> {
        let ([x1, y1, x2, y2], Level { size, scale }) = (roi.region?, self.levels[roi.level]);
        Some([(0, [y1, y2]), (1, [x1, x2])].map(|(axis, corners)| Extent {
            corners,
            scale,
            size: size[axis],
            bins: self.bins[axis],
            double: self.double || !fit_float32(&corners),
        }))
    }
}
