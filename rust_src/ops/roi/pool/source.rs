//! What both kernels of max pooling read.

use std::ops::Range;

use crate::ops::roi::schedule::Pixels;

/// One RoI on one block of channels. Results are `[row, column, depth]`, and `places` is empty if it is not wanted.
pub(super) struct Source<'a, F> {
    pub data: &'a [F],
    pub pixels: &'a Pixels,
    pub map_width: usize,
    pub edges: [&'a [Range<u32>]; 2],
}
