//! Regions of interest and their maps, once checked.

use super::bins::{BinRule, BinWeights, Extent};
use super::pyramid::AreaLimits;
use crate::dtype::DType;
use crate::geometry::boxes::Corners;
use crate::real::Real;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Roi {
    /// Which of the feature maps it reads.
    pub level: usize,
    pub image: usize,
    /// `None` if a coordinate is not finite. Such a RoI gives NaN, and no gradient. A rotated RoI has its centre and
    /// its sides here.
    pub corners: Option<Corners<f64>>,
    pub degrees: f64,
}

impl Roi {
    /// What its bins hold if they read nothing.
    pub fn value_without_pixels<F: Real>(&self) -> F {
        if self.corners.is_some() { F::ZERO } else { F::NAN }
    }
}

/// One feature map of a RoI operator.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Level {
    /// Height and width, from 1 to `i32::MAX`.
    pub size: [usize; 2],
    pub scale: f64,
}

/// The checked shapes and settings of a RoI operator.
pub(crate) struct Plan {
    pub rule: BinRule,
    pub images: usize,
    pub levels: Vec<Level>,
    pub bins: [usize; 2],
    /// 1, or the number of bins if each reads channels of its own.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub parts: usize,
    pub sum_dtype: DType,
    /// Whether bins are placed in float64.
    pub double: bool,
    pub limits: Option<AreaLimits>,
}

/// The RoIs of one call, with all that their bins depend on.
pub(crate) struct RoiSet {
    pub rois: Vec<Roi>,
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
    pub fn weigh(&self, roi: &Roi, weights: &mut [BinWeights; 2]) {
        weights.iter_mut().for_each(BinWeights::clear);
        for (weights, extent) in weights.iter_mut().zip(self.extents(roi).into_iter().flatten()) {
            self.rule.weigh(extent, weights);
        }
    }

    /// The vertical and horizontal extent of a RoI, if it is finite.
    #[inline]
    pub fn extents(&self, roi: &Roi) -> Option<[Extent; 2]> {
        let ([x1, y1, x2, y2], Level { size, scale }) = (roi.corners?, self.levels[roi.level]);
        Some([(0, [y1, y2]), (1, [x1, x2])].map(|(axis, corners)| Extent {
            corners,
            scale,
            size: size[axis],
            bins: self.bins[axis],
            double: self.double,
        }))
    }
}
