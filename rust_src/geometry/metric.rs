//! The ways to say in one number how much two regions overlap.

use std::str::FromStr;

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
}

impl OverlapMetric {
    const ALL: &[Self] = &[Self::Iou, Self::Ios, Self::Iof];

    fn name(self) -> &'static str {
        match self {
            Self::Iou => "iou",
            Self::Ios => "ios",
            Self::Iof => "iof",
        }
    }

    /// The one of `allowed` that has this name.
    pub(crate) fn parse_among(name: &str, allowed: &[Self]) -> Result<Self> {
        allowed.iter().copied().find(|metric| metric.name() == name).ok_or_else(|| {
            let names: Vec<_> = allowed.iter().map(|metric| metric.name()).collect();
            Error::input("metric", format!("one of {names:?}"), format!("{name:?}"))
        })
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
