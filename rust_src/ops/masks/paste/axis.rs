//! Where the pixels of an image fall in a mask, along one axis. `cuda/paste_masks.cu` has the same arithmetic.
//!
//! Positions are float64, which costs little since there is one for each row and column, and not for each pixel.

use std::ops::Range;

use super::MaskPadding;
use crate::real::Real;

/// The two cells of a mask that a pixel blends. No weight is 0, so a NaN reaches only the pixels that it has a part in:
/// a lone cell is taken twice, with half its weight.
#[derive(Clone, Copy)]
pub(super) struct Tap<F> {
    pub cells: [usize; 2],
    pub weights: [F; 2],
}

pub(super) struct Axis {
    start: f64,
    /// Cells of the mask for each pixel.
    scale: f64,
    last_cell: usize,
    padding: MaskPadding,
    /// The pixels that are not cut off, by the clip or with [`MaskPadding::Border`] by the box.
    pub window: Range<usize>,
    /// Those of the window that the mask reaches. The value of the others is 0.
    pub reached: Range<usize>,
}

impl Axis {
    /// Stretches `cells` over `side`, of which `clip` and `pixels` keep a part. `None` if that is empty.
    pub fn new(
        side: [f64; 2],
        clip: [f64; 2],
        cells: usize,
        pixels: Range<usize>,
        padding: MaskPadding,
    ) -> Option<Self> {
        let length = side[1] - side[0];
        if !(length > 0.0 && length.is_finite() && clip[0] < clip[1]) {
            return None;
        }
        let mut window = centred_within(clip, pixels);
        if padding == MaskPadding::Border {
            window = centred_within(side, window);
        }
        let (scale, reached) = (cells as f64 / length, window.clone());
        let mut axis = Self { start: side[0], scale, last_cell: cells - 1, padding, window, reached };
        if padding == MaskPadding::Zeros {
            // Solving for these would round otherwise than `position` does.
            let first = first_where(axis.window.clone(), |pixel| axis.position(pixel) > -1.0);
            axis.reached = first..first_where(first..axis.window.end, |pixel| axis.position(pixel) >= cells as f64);
        }
        (!axis.window.is_empty()).then_some(axis)
    }

    /// The centre of a pixel, counted in cells from the centre of the first.
    #[inline(always)]
    fn position(&self, pixel: usize) -> f64 {
        (f64::from_usize(pixel) + 0.5 - self.start) * self.scale - 0.5
    }

    /// For a pixel that is `reached`.
    #[inline(always)]
    pub fn tap<F: Real>(&self, pixel: usize) -> Tap<F> {
        let mut position = self.position(pixel);
        if self.padding == MaskPadding::Border {
            position = position.at_least(0.0).at_most(f64::from_usize(self.last_cell));
        }
        let lone = |cell, weight| Tap { cells: [cell; 2], weights: [F::from_f64(weight) * F::HALF; 2] };
        if position < 0.0 {
            return lone(0, position + 1.0);
        }
        let cell = position as i32 as usize;
        let fraction = position - f64::from_usize(cell);
        if fraction == 0.0 || cell == self.last_cell {
            return lone(cell, 1.0 - fraction);
        }
        Tap { cells: [cell, cell + 1], weights: [F::from_f64(1.0 - fraction), F::from_f64(fraction)] }
    }
}

/// Those of `pixels` whose centres are at least the first of `edges`, and below the second.
fn centred_within(edges: [f64; 2], pixels: Range<usize>) -> Range<usize> {
    let [start, end] = edges.map(|edge| ((edge - 0.5).ceil() as usize).clamp(pixels.start, pixels.end));
    start..end
}

/// The first of `pixels` from which on `holds` does, or their end.
fn first_where(mut pixels: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !pixels.is_empty() {
        let middle = pixels.start.midpoint(pixels.end);
        pixels = if holds(middle) { pixels.start..middle } else { middle + 1..pixels.end };
    }
    pixels.start
}
