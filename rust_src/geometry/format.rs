//! The ways to give an upright box as four numbers.

use std::str::FromStr;

use super::boxes::Corners;
use crate::error::choose;
use crate::real::Real;
use crate::{Error, Result};

/// What the four numbers of an upright box are.
///
/// ```
/// use boxwood::BoxFormat;
///
/// assert_eq!("cxcywh".parse(), Ok(BoxFormat::Cxcywh));
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BoxFormat {
    /// `"xyxy"`: the top left corner and the bottom right one.
    #[default]
    Xyxy,
    /// `"xywh"`: the top left corner, the width and the height.
    Xywh,
    /// `"cxcywh"`: the centre, the width and the height.
    Cxcywh,
}

impl BoxFormat {
    /// They are rounded as by torchvision's `box_convert`.
    #[inline(always)]
    pub(crate) fn corners<F: Real>(self, numbers: [F; 4]) -> Corners<F> {
        let [x, y, width, height] = numbers;
        match self {
            Self::Xyxy => numbers,
            Self::Xywh => [x, y, x + width, y + height],
            Self::Cxcywh => [x - F::HALF * width, y - F::HALF * height, x + F::HALF * width, y + F::HALF * height],
        }
    }

    /// The gradient of a box's four numbers, from that of its corners.
    #[inline(always)]
    pub(crate) fn gradient(self, [x1, y1, x2, y2]: Corners<f64>) -> [f64; 4] {
        match self {
            Self::Xyxy => [x1, y1, x2, y2],
            Self::Xywh => [x1 + x2, y1 + y2, x2, y2],
            Self::Cxcywh => [x1 + x2, y1 + y2, 0.5 * (x2 - x1), 0.5 * (y2 - y1)],
        }
    }
}

impl FromStr for BoxFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("fmt", name, [("xyxy", Self::Xyxy), ("xywh", Self::Xywh), ("cxcywh", Self::Cxcywh)])
    }
}
