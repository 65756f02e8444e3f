//! The ways to give an upright box as four numbers.

use std::str::FromStr;

use super::boxes::Corners;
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
}

impl FromStr for BoxFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "xyxy" => Ok(Self::Xyxy),
            "xywh" => Ok(Self::Xywh),
            "cxcywh" => Ok(Self::Cxcywh),
            _ => Err(Error::input("fmt", r#"one of ["xyxy", "xywh", "cxcywh"]"#, format!("{name:?}"))),
        }
    }
}
