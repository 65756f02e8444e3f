//! The ways to say in one number how much two regions overlap.

use std::hint::select_unpredictable as pick;
use std::str::FromStr;

use crate::error::choose;
use crate::real::Real;
use crate::{Error, Result};

/// A measure of overlap. Each operator says which ones it takes, and refuses the others.
///
/// ```
/// use boxwood::OverlapMetric;
///
/// assert_eq!("ios".parse(), Ok(OverlapMetric::Ios));
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OverlapMetric {
    /// `"iou"`: the intersection over the union.
    #[default]
    Iou,
    /// `"ios"`: the intersection over the smaller of the two areas.
    Ios,
    /// `"iof"`: the intersection over the first area.
    Iof,
    /// `"giou"`: the IoU, less the share of the upright box around both that neither covers.
    Giou,
    /// `"diou"`: the IoU, less the squared distance of the centres over the squared diagonal of the box around both.
    Diou,
    /// `"ciou"`: [`Self::Diou`], less a penalty for differing aspect ratios.
    Ciou,
    /// `"probiou"`: one less the Hellinger distance of the Gaussians that have the boxes' means and covariances.
    ProbIou,
}

impl OverlapMetric {
    const ALL: &[Self] = &[Self::Iou, Self::Ios, Self::Iof, Self::Giou, Self::Diou, Self::Ciou, Self::ProbIou];

    fn name(self) -> &'static str {
        match self {
            Self::Iou => "iou",
            Self::Ios => "ios",
            Self::Iof => "iof",
            Self::Giou => "giou",
            Self::Diou => "diou",
            Self::Ciou => "ciou",
            Self::ProbIou => "probiou",
        }
    }

    /// What the area that two regions share is divided by. It is their union for the metrics that build on the IoU.
    #[inline(always)]
    pub(crate) fn whole_area<F: Real>(self, shared: F, [first, second]: [F; 2]) -> F {
        // Without a branch, a loop over pairs vectorises.
        pick(self == Self::Ios, first.at_most(second), pick(self == Self::Iof, first, first + second - shared))
    }

    /// The one of `allowed` that has this name.
    pub(crate) fn parse_among(name: &str, allowed: &[Self]) -> Result<Self> {
        choose("metric", name, allowed.iter().map(|&metric| (metric.name(), metric)))
    }

    pub(crate) fn expect_among(self, allowed: &[Self]) -> Result<()> {
        Self::parse_among(self.name(), allowed).map(drop)
    }
}

impl FromStr for OverlapMetric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::parse_among(name, Self::ALL)
    }
}
