//! What sets one RoI operator apart from the others, as far as checking a call goes.

use super::bins::BinRule;
use super::pyramid::Pyramid;
use super::regions::Region;
use crate::tensor::Layout;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forward,
    Backward,
}

/// A RoI operator with its settings.
pub(super) trait Variant {
    /// What a row of its table of boxes holds after the image index.
    type Region: Region;
    /// What errors call the maps, and their gradients.
    const MAP_NAMES: [&'static str; 2] = ["input", "grad_input"];
    /// The limit for a call that `takes_large_ratios`. Separable sampling costs as much for each bin along an axis.
    const MOST_LARGE_RATIO: u32 = 65_536;

    fn rule(&self) -> BinRule;

    /// The factor from box coordinates to pixels, for each map.
    fn scales(&self) -> &[f64];

    /// Checks that there is a usable scale for each of `_maps` maps.
    fn check_scales(&self, _maps: usize) -> Result<()> {
        let scale = self.scales()[0];
        if scale.is_finite() { Ok(()) } else { Err(Error::input("spatial_scale", "a finite number", scale)) }
    }

    /// How boxes choose among several maps.
    fn pyramid(&self) -> Option<Pyramid> {
        None
    }

    /// How many of a map's channels make one channel of the result.
    fn parts(_bins: [usize; 2]) -> usize {
        1
    }

    /// Whether backward must sum in float64 to be accurate, whatever the dtypes.
    fn has_long_gradient_sums(&self, _map: &Layout, _pooled: &Layout) -> bool {
        false
    }
}

impl Direction {
    /// What errors call the maps and the pooled tensor.
    pub fn names<V: Variant>(self) -> (&'static str, &'static str) {
        match self {
            Self::Forward => (V::MAP_NAMES[0], "output"),
            Self::Backward => (V::MAP_NAMES[1], "grad_output"),
        }
    }
}
