//! Where the pixels of an image fall in a mask, along one axis. `cuda/paste_masks.cu` has the same arithmetic.
//!
//! Positions are float64, which costs little since there is one for each row and column, and not for each pixel.

use std::ops::Range;
use std::str::FromStr;

use crate::error::choose;
use crate::real::Real;
use crate::{Error, Result};

pub(crate) const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// What [`paste_masks`](crate::paste_masks) finds beyond the edge of a mask.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MaskPadding {
    /// Zeros, so that a mask fades out around the edge of its box. This is the rule of detectron2 and mmdet.
    #[default]
    Zeros,
    /// The mask's edge, up to that of the box, as when an image is resized. Pixels outside the box are 0.
    Border,
}

impl FromStr for MaskPadding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("padding", name, [("zeros", Self::Zeros), ("border", Self::Border)])
    }
}

/// The cells of a mask that a pixel blends, in ascending order: a pair, or through two resamplings up to two pairs.
///
/// No weight is 0, so a NaN reaches only the pixels that it has a part in: a lone cell is taken twice, with half its
/// weight. Without a second pair, its cells repeat the last of the first.
#[derive(Clone, Copy)]
pub(super) struct Tap<F> {
    pub cells: [usize; 4],
    pub weights: [F; 4],
}

/// Whether a [`Tap`] with these cells has a second pair.
#[inline(always)]
pub(super) fn has_two_pairs<T: PartialEq>(cells: &[T; 4]) -> bool {
    cells[2] != cells[1]
}

/// One resampling.
#[derive(Clone, Copy)]
struct Step {
    start: f64,
    /// Cells for each pixel.
    scale: f64,
    last_cell: usize,
    padding: MaskPadding,
}

impl Step {
    /// The centre of a pixel, counted in cells from the centre of the first.
    #[inline(always)]
    fn position(&self, pixel: usize) -> f64 {
        (f64::from_usize(pixel) + 0.5 - self.start) * self.scale - 0.5
    }

    /// Two cells, each with its weight.
    #[inline(always)]
    fn pair(&self, pixel: usize) -> [(usize, f64); 2] {
        let mut position = self.position(pixel);
        if self.padding == MaskPadding::Border {
            position = position.at_least(0.0).at_most(f64::from_usize(self.last_cell));
        }
        if position < 0.0 {
            return [(0, (position + 1.0) * 0.5); 2];
        }
        let cell = position as i32 as usize;
        let fraction = position - f64::from_usize(cell);
        if fraction == 0.0 || cell == self.last_cell {
            return [(cell, (1.0 - fraction) * 0.5); 2];
        }
        [(cell, 1.0 - fraction), (cell + 1, fraction)]
    }
}

#[derive(Clone)]
pub(crate) struct Axis {
    step: Step,
    /// The resampling that comes before `step`, and the first of its pixels that `step` takes for a cell.
    before: Option<(Step, usize)>,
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
        if !(length > 0.0 && length.is_finite()) {
            return None;
        }
        let step = Step { start: side[0], scale: cells as f64 / length, last_cell: cells - 1, padding };
        let mut window = centred_within(clip, pixels)?;
        let reached = if padding == MaskPadding::Border {
            window = centred_within(side, window)?;
            window.clone()
        } else {
            // Solving for these would round otherwise than `position` does.
            let first = first_where(window.clone(), |pixel| step.position(pixel) > -1.0);
            first..first_where(first..window.end, |pixel| step.position(pixel) >= cells as f64)
        };
        Some(Self { step, before: None, window, reached })
    }

    /// Resizes `cells` to `pixels`. With `via`, they are first resized to that length, and cut to that range.
    pub fn resizing(cells: usize, via: Option<(usize, Range<usize>)>, pixels: usize) -> Self {
        let step = |cells: usize, pixels: usize| Step {
            start: 0.0,
            scale: cells as f64 / pixels as f64,
            last_cell: cells - 1,
            padding: MaskPadding::Border,
        };
        let before = via.as_ref().map(|(length, kept)| (step(cells, *length), kept.start));
        let step = step(via.map_or(cells, |(_, kept)| kept.len()), pixels);
        Self { step, before, window: 0..pixels, reached: 0..pixels }
    }

    /// The part of an axis from [`Self::resizing`] that `clip` and `pixels` keep.
    pub fn clipped(&self, clip: [f64; 2], pixels: Range<usize>) -> Option<Self> {
        let window = centred_within(clip, pixels)?;
        Some(Self { reached: window.clone(), window, ..*self })
    }

    /// Whether the weights of some pixels may add up to less than 1.
    pub fn fades(&self) -> bool {
        self.step.padding == MaskPadding::Zeros
    }

    /// Whether there are two resamplings.
    pub fn is_chained(&self) -> bool {
        self.before.is_some()
    }

    /// For a pixel that is `reached`.
    #[inline(always)]
    pub(super) fn tap<F: Real>(&self, pixel: usize) -> Tap<F> {
        match &self.before {
            Some((before, offset)) => through(before, *offset, self.step.pair(pixel)),
            None => self.single_tap(pixel),
        }
    }

    /// [`Self::tap`] of an axis that is not chained. Small masks would spend much of their time on the second pair.
    #[inline(always)]
    pub(super) fn single_tap<F: Real>(&self, pixel: usize) -> Tap<F> {
        let [(first, near), (second, far)] = self.step.pair(pixel);
        Tap { cells: [first, second, second, second], weights: [F::from_f64(near), F::from_f64(far), F::ZERO, F::ZERO] }
    }
}

/// The tap that blends a `pair` of the pixels of `before`, which are counted from `offset`.
fn through<F: Real>(before: &Step, offset: usize, pair: [(usize, f64); 2]) -> Tap<F> {
    let (mut cells, mut weights, mut count) = ([0; 4], [0.0; 4], 0);
    for (pixel, share) in pair {
        for (cell, weight) in before.pair(offset + pixel) {
            let place = cells[..count].iter().position(|&known| known == cell).unwrap_or(count);
            (cells[place], count) = (cell, count.max(place + 1));
            weights[place] += share * weight;
        }
    }
    if count % 2 == 1 {
        weights[count - 1] *= 0.5;
        weights[count] = weights[count - 1];
    }
    let last = cells[count - 1];
    cells[count..].fill(last);
    Tap { cells, weights: weights.map(F::from_f64) }
}

/// Those of `pixels` whose centres are at least the first of `edges`, and below the second, if there are any.
fn centred_within(edges: [f64; 2], pixels: Range<usize>) -> Option<Range<usize>> {
    let [start, end] = edges.map(|edge| ((edge - 0.5).ceil() as usize).clamp(pixels.start, pixels.end));
    (edges[0] < edges[1] && start < end).then_some(start..end)
}

/// The first of `pixels` from which on `holds` does, or their end.
fn first_where(mut pixels: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !pixels.is_empty() {
        let middle = pixels.start.midpoint(pixels.end);
        pixels = if holds(middle) { pixels.start..middle } else { middle + 1..pixels.end };
    }
    pixels.start
}
