//! The second pass of an upright crop: blending columns, a block at a time, from sixteen transposed lines.

use std::ops::Range;

use fearless_simd::Simd;

use super::image::{CHANNELS, Image};
use crate::cpu::convert::Stored;
use crate::cpu::simd::dispatch;
use crate::memory::{self, prefetch};
use crate::ops::roi::bins::Taps;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};
use crate::{Result, ViewMut};

/// The most elements of a line, with padding, and the most columns of the output, in a block. Either fits L1.
pub(super) const ELEMENTS: usize = 512;
pub(super) const MOST_COLUMNS: usize = 128;
/// An element that holds zeros, for the taps that are only padding. A pixel with no weight might be NaN.
pub(super) const ZEROS: usize = ELEMENTS - 1;
/// What is left of a line once each channel is padded to whole vectors.
const USABLE_ELEMENTS: usize = ELEMENTS - (CHANNELS + 1) * LANES;
/// Skipping fewer elements than this is not worth a new block.
const LEAST_GAP: usize = 128;
/// If pixels are further apart than this, they are picked out one by one.
pub(super) const MOST_STRIDE: usize = 8;

/// How a block's pixels lie in a line: as one run that has all channels, or as a run for each.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub count: usize,
    /// Where each starts in the image, from its first pixel.
    pub offsets: [usize; CHANNELS],
    /// Within a run: from one pixel to the next, and from a pixel to each channel.
    step: usize,
    channels: [usize; CHANNELS],
}

impl Runs {
    pub fn new<T: Stored>(image: &Image<T>) -> Self {
        let (step, zeros) = (image.strides[1], [0; CHANNELS]);
        if step <= MOST_STRIDE && image.depth < MOST_STRIDE {
            return Self { count: 1, offsets: zeros, step, channels: image.offsets };
        }
        Self {
            count: image.channels,
            offsets: image.offsets,
            step: if step > MOST_STRIDE { 1 } else { step },
            channels: zeros,
        }
    }

    /// The elements of one run, before padding.
    pub fn len(&self, pixels: usize) -> usize {
        pixels.checked_sub(1).map_or(0, |steps| steps * self.step + self.channels.into_iter().fold(0, usize::max) + 1)
    }

    /// Where each channel of a block's first pixel is in a line whose runs are `padded` long.
    pub fn firsts(&self, padded: usize) -> [usize; CHANNELS] {
        std::array::from_fn(|nth| nth.min(self.count - 1) * padded + self.channels[nth])
    }
}

/// Neighbouring columns of the output, and the pixels that they read. A column that reads too many has several blocks.
pub(super) struct Block {
    pub pixels: Range<usize>,
    pub columns: Range<usize>,
    starts_sums: bool,
    pub ends_sums: bool,
    /// Every column has as many.
    taps: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Tap<F> {
    /// From the block's first pixel. Padding is beyond all elements.
    element: u32,
    weight: F,
}

pub(super) struct Blocks<F> {
    blocks: Vec<Block>,
    taps: Vec<Tap<F>>,
    step: usize,
}

impl<F: Real> Blocks<F> {
    pub fn new(columns: &[Taps], runs: Runs) -> Result<Self> {
        let (mut all, mut first) = (Self { blocks: Vec::new(), taps: Vec::new(), step: runs.step }, 0);
        let per_pixel = runs.count * runs.step.max(1);
        let most_pixels = USABLE_ELEMENTS / per_pixel;
        while first < columns.len() {
            let own = &columns[first..][..columns_in_block(&columns[first..], most_pixels, LEAST_GAP / per_pixel)];
            if pixels(own[0]).len() <= most_pixels {
                all.push(own, first, [true, true])?;
            } else {
                let mut rest = own[0];
                while let Some(&(start, _)) = rest.first() {
                    let (part, later) =
                        rest.split_at(rest.partition_point(|tap| ((tap.0 - start) as usize) < most_pixels));
                    all.push(&[part], first, [rest.len() == own[0].len(), later.is_empty()])?;
                    rest = later;
                }
            }
            first += own.len();
        }
        Ok(all)
    }

    fn push(&mut self, columns: &[Taps], first: usize, [starts_sums, ends_sums]: [bool; 2]) -> Result<()> {
        let (pixels, start) = (span(columns.iter().copied()), self.taps.len());
        let per_column = columns.iter().map(|taps| taps.len()).fold(2, usize::max);
        memory::reserve(&mut self.taps, per_column * columns.len())?;
        for (nth, taps) in columns.iter().enumerate() {
            let element = |pixel: u32| ((pixel as usize - pixels.start) * self.step) as u32;
            self.taps.extend(taps.iter().map(|tap| Tap { element: element(tap.0), weight: F::from_f64(tap.1) }));
            self.taps.resize(start + (nth + 1) * per_column, Tap { element: ELEMENTS as u32, weight: F::ZERO });
        }
        let (columns, taps) = (first..first + columns.len(), start..self.taps.len());
        memory::push(&mut self.blocks, Block { pixels, columns, starts_sums, ends_sums, taps })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Block, &[Tap<F>])> {
        self.blocks.iter().map(|block| (block, &self.taps[block.taps.clone()]))
    }
}

/// How many of the first `columns` make a block: at least one.
fn columns_in_block(columns: &[Taps], most_pixels: usize, least_gap: usize) -> usize {
    let (mut count, mut all) = (1, pixels(columns[0]));
    for own in columns[1..columns.len().min(MOST_COLUMNS)].iter().copied().map(pixels) {
        let wider = hull(&all, &own);
        if wider.len() > most_pixels || wider.len() >= all.len() + own.len() + least_gap {
            break;
        }
        (count, all) = (count + 1, wider);
    }
    // Blocks that end on a whole vector are stored as whole cache lines.
    if count > LANES && count < columns.len() { count / LANES * LANES } else { count }
}

fn pixels(taps: Taps) -> Range<usize> {
    taps.first().zip(taps.last()).map_or(0..0, |(first, last)| first.0 as usize..last.0 as usize + 1)
}

/// The pixels from the first to the last that any of the `bins` reads.
pub(super) fn span<'a>(bins: impl Iterator<Item = Taps<'a>>) -> Range<usize> {
    bins.fold(0..0, |all, taps| hull(&all, &pixels(taps)))
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (_, true) => a.clone(),
        (true, _) => b.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// Where a tile will be copied to. Fetching that while the tile is made hides the wait for memory.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    start: *const u8,
    /// In bytes, of a channel, a row and a column.
    strides: [usize; 3],
}

impl Destination {
    pub fn new(target: &mut ViewMut) -> Self {
        let strides = std::array::from_fn(|axis| target.layout().strides()[axis].wrapping_mul(target.dtype().size()));
        Self { start: target.as_mut_ptr(), strides }
    }

    /// Sixteen columns of the tile become as many rows of the output, so each column asks for one of those.
    #[inline(always)]
    fn fetch(self, channels: usize, column: usize) {
        let [by_channel, by_row, by_column] = self.strides;
        let row = self.start.wrapping_add((column % LANES).wrapping_mul(by_row));
        let first = row.wrapping_add((column / LANES * LANES).wrapping_mul(by_column));
        (0..channels).for_each(|channel| prefetch(first.wrapping_add(channel.wrapping_mul(by_channel))));
    }
}

/// A block, with its transposed lines.
pub(super) struct Source<'a, F> {
    pub elements: &'a [Lanes<F>; ELEMENTS],
    /// From [`Runs::firsts`].
    pub firsts: [usize; CHANNELS],
    pub block: &'a Block,
    pub taps: &'a [Tap<F>],
    pub mean: [F; CHANNELS],
    pub factor: [F; CHANNELS],
}

impl<F: Real> Source<'_, F> {
    /// `tile` is `[channel][column][row]`.
    pub fn blend(&self, channels: usize, destination: Destination, tile: &mut [[Lanes<F>; MOST_COLUMNS]]) {
        // Constant counts let the common cases unroll.
        dispatch!(simd => match (channels, self.taps.len() / self.block.columns.len()) {
            (1, 2) => self.blend_columns::<_, 1>(simd, 2, destination, tile),
            (3, 2) => self.blend_columns::<_, 3>(simd, 2, destination, tile),
            (1, per_column) => self.blend_columns::<_, 1>(simd, per_column, destination, tile),
            (2, per_column) => self.blend_columns::<_, 2>(simd, per_column, destination, tile),
            (3, per_column) => self.blend_columns::<_, 3>(simd, per_column, destination, tile),
            (_, per_column) => self.blend_columns::<_, CHANNELS>(simd, per_column, destination, tile),
        });
    }

    #[inline(always)]
    fn blend_columns<S: Simd, const C: usize>(
        &self,
        simd: S,
        per_column: usize,
        destination: Destination,
        tile: &mut [[Lanes<F>; MOST_COLUMNS]],
    ) {
        let (&Self { elements, firsts, block, .. }, tile) = (self, &mut tile[..C]);
        let (zeros, starts_sums) = (V::<F, S>::splat(simd, F::ZERO), block.starts_sums);
        let (mut means, mut factors) = ([zeros; C], [V::<F, S>::splat(simd, F::ONE); C]);
        for channel in (0..C).filter(|_| block.ends_sums) {
            (means[channel], factors[channel]) =
                (Vector::splat(simd, self.mean[channel]), Vector::splat(simd, self.factor[channel]));
        }
        for (taps, column) in self.taps.chunks_exact(per_column).zip(0..MOST_COLUMNS) {
            destination.fetch(C, column);
            let mut sums = [zeros; C];
            for tap in taps {
                for (sum, first) in sums.iter_mut().zip(firsts) {
                    let values = V::<F, S>::load(simd, &elements[ZEROS.min(first + tap.element as usize)]);
                    *sum = values.mul_add(Vector::splat(simd, tap.weight), *sum);
                }
            }
            for channel in 0..C {
                let target = &mut tile[channel][column];
                let sum = if starts_sums { sums[channel] } else { sums[channel] + Vector::load(simd, target) };
                ((sum - means[channel]) * factors[channel]).store(target);
            }
        }
    }
}
