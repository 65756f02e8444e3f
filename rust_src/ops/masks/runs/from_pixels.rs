//! Makes runs of dense masks, and of small ones as they are resampled.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Simd;

use super::{Mask, RleMasks, expect_size};
use crate::cpu::executor;
use crate::device::expect_cpu;
use crate::dtype::DType;
use crate::memory::Scratch;
use crate::ops::masks::bits::{self, Inside, Masks};
use crate::ops::masks::paste::Pasting;
use crate::ops::masks::resize::Resizing;
use crate::ops::masks::sampling::axis::Axis;
use crate::ops::masks::sampling::grid::Grid;
use crate::ops::masks::sampling::outline::{Sink, Tracer};
use crate::ops::masks::sampling::{Boxes, expect_sides};
use crate::real::{Real, with_real};
use crate::vector::SetBits;
use crate::{Error, PasteMasksOptions, ResizeMasksOptions, Result, View, memory};

const ON_HOST: &str = "where runs are kept";

impl RleMasks {
    /// Of `[N, H, W]` or `[N, 1, H, W]` masks with any strides.
    ///
    /// A pixel is inside if it is above the `threshold`. Without one, the masks are read as
    /// [`masks_to_boxes`](crate::masks_to_boxes) reads them.
    pub fn from_dense(masks: View, threshold: Option<f64>) -> Result<Self> {
        let [_, height, width] = bits::dims("masks", masks.layout())?;
        expect_size("masks", [height, width])?;
        expect_cpu("masks", masks.gpu(), ON_HOST)?;
        let masks = Masks::new("masks", masks, threshold.map_or(Inside::Whole, Inside::Above))?;
        let masks = bits::runs::of_rows(masks.transposed_if(true), |runs| Ok(Mask::new(runs)))?;
        Ok(Self { size: [height, width], masks })
    }

    /// The pixels of [`resize_masks`](crate::resize_masks), with no dense image. The threshold is 0 unless one is set.
    ///
    /// Bools and unsigned integers need one. They are no logits, and 0 would grow them.
    pub fn from_resized(
        masks: View,
        clip: Option<View>,
        size: [usize; 2],
        options: &ResizeMasksOptions,
    ) -> Result<Self> {
        expect_size("size", size)?;
        let is_unsigned = matches!(masks.dtype(), DType::Bool | DType::U8 | DType::U16 | DType::U32 | DType::U64);
        if is_unsigned && options.threshold.is_none() {
            return Err(Error::input("threshold", "a number, such as 0.5, for masks that are not logits", "none"));
        }
        let (resizing, threshold) = (Resizing::of_masks(masks, clip, size, options)?, options.threshold.unwrap_or(0.0));
        let (clips, source) = (Boxes::new(clip)?, resizing.source);
        let masks = with_real!([source.dtype()], F => {
            let grid = resizing.grid::<F>()?;
            executor::map(source.shape()[0], cycles(source, size), |nth| match resizing.clipped(&clips, nth, 0..size[0]) {
                Some(window) => trace(&grid, threshold, source.select(0, nth), window, size[0]),
                None => Ok(Mask::new(Vec::new())),
            })?
        });
        Ok(Self { size, masks })
    }

    /// The pixels of [`paste_masks`](crate::paste_masks), with no dense image. The options must have a threshold.
    pub fn from_pasted(
        masks: View,
        boxes: View,
        clip: Option<View>,
        image_size: [usize; 2],
        options: &PasteMasksOptions,
    ) -> Result<Self> {
        expect_sides("image_size", image_size)?;
        expect_size("image_size", image_size)?;
        let threshold = options.threshold.ok_or_else(|| Error::input("threshold", "a number", "none"))?;
        let pasting = Pasting::new(masks, boxes, clip, *options)?;
        expect_cpu("masks", pasting.gpu, ON_HOST)?;
        let (axis_of, [height, width], source) = (pasting.axes()?, image_size, pasting.masks);
        let masks = executor::map(source.shape()[0], cycles(source, image_size), |nth| {
            let (Some(across), Some(down)) = (axis_of(nth, 0, 0..width), axis_of(nth, 1, 0..height)) else {
                return Ok(Mask::new(Vec::new()));
            };
            with_real!([source.dtype()], F => pasted::<F>(source.select(0, nth), [&across, &down], threshold, height))
        })?;
        Ok(Self { size: image_size, masks })
    }
}

fn cycles(masks: View, [height, width]: [usize; 2]) -> usize {
    masks.shape()[0].saturating_mul(20 * (height + width)).saturating_add(masks.layout().len())
}

fn pasted<F: Real>(mask: View, [across, down]: [&Axis; 2], threshold: f64, height: usize) -> Result<Arc<Mask>> {
    let reached = [across.reached.clone(), down.reached.clone()];
    let traced = if reached.iter().any(Range::is_empty) {
        Mask::new(Vec::new())
    } else {
        trace(&Grid::<F>::new([across, down])?, threshold, mask, reached, height)?
    };
    if F::from_f64(threshold) >= F::ZERO {
        return Ok(traced);
    }
    // The zeros beyond the mask are above a negative threshold.
    let beyond = across.window.clone().map(|column| {
        let gap =
            if across.reached.contains(&column) { down.reached.clone() } else { down.window.end..down.window.end };
        let place = |row| (column * height + row) as u32;
        [[down.window.start, gap.start].map(place), [gap.end, down.window.end].map(place)]
    });
    Mask::union([&*traced, &*Mask::joining(memory::collect(beyond)?.into_flattened())].into_iter())
}

fn trace<F: Real>(
    grid: &Grid<F>,
    threshold: f64,
    mask: View,
    window: [Range<usize>; 2],
    height: usize,
) -> Result<Arc<Mask>> {
    let mut edges = Edges::new(window[0].clone())?;
    Tracer::new(grid, threshold)?.trace(mask, window, &mut edges)?;
    edges.into_mask(height as u32)
}

/// Collects the pixels that differ from the one above. They come row by row, and are then sorted by column.
struct Edges {
    /// No strip starts before this column.
    left: usize,
    /// For each strip, the last row that it was told.
    above: Scratch<u64>,
    /// For each column from `left` on.
    counts: Scratch<u32>,
    /// Each is a column, counted from `left`, and a row.
    found: Scratch<[u32; 2]>,
    len: usize,
}

impl Edges {
    fn new(columns: Range<usize>) -> Result<Self> {
        let left = columns.start.saturating_sub(63);
        let (above, counts) =
            (Scratch::zeroed(&[(columns.end - left) / 64 + 1])?, Scratch::zeroed(&[columns.end - left])?);
        Ok(Self { left, above, counts, found: Scratch::new(&[1 << 15])?, len: 0 })
    }

    fn into_mask(mut self, height: u32) -> Result<Arc<Mask>> {
        let mut total = 0;
        for count in &mut *self.counts {
            (*count, total) = (total, total + *count);
        }
        let mut runs = memory::zeroed::<[u32; 2]>(self.len / 2)?;
        let (edges, next, mut reaches_bottom) = (runs.as_flattened_mut(), &mut *self.counts, false);
        for &[column, row] in &self.found[..self.len] {
            edges[next[column as usize] as usize] = (self.left as u32 + column) * height + row;
            next[column as usize] += 1;
            reaches_bottom |= row == height;
        }
        // Only then can a run go on in the next column.
        Ok(if reaches_bottom { Mask::joining(runs) } else { Mask::new(runs) })
    }
}

impl Sink for Edges {
    #[inline(always)]
    fn strip<S: Simd>(&mut self, _: S, left: usize, rows: Range<usize>, word: u64) -> Result<()> {
        let first = left - self.left;
        let changes = word ^ std::mem::replace(&mut self.above[first / 64], word);
        if changes != 0 {
            if self.len + 64 > self.found.len() {
                self.found.grow(4 * self.found.len())?;
            }
            for (edge, bit) in self.found[self.len..].iter_mut().zip(SetBits(changes)) {
                *edge = [(first + bit) as u32, rows.start as u32];
                self.counts[first + bit] += 1;
            }
            self.len += changes.count_ones() as usize;
        }
        Ok(())
    }
}
