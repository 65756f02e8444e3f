//! Crops of upright boxes, whose weights are separable.
//!
//! Sixteen rows of the output are made together. Each is first blended from the image's rows, along the elements as
//! they lie. The sixteen lines are then transposed, so that one vector holds one element of them all. Blending the
//! columns is now plain vector arithmetic, with no gather, at any scale and for any order of the channels.

use std::ops::Range;

use fearless_simd::Simd;

use super::cpu::Crop;
use super::image::{CHANNELS, Image, Pixel};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::dtype::Scalar;
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::{BinWeights, Taps};
use crate::ops::roi::regions::{Roi, RoiSet, Upright};
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};
use crate::{Result, View, ViewMut};

/// The elements of a line, and the bins, in a block of columns. Sixteen rows of both fit L1.
const BLOCK_ELEMENTS: usize = 256;
const BLOCK_BINS: usize = 112;
/// Room for a block's elements, with each channel padded to whole vectors.
const PITCH: usize = BLOCK_ELEMENTS + (CHANNELS + 1) * LANES;
/// Skipping fewer elements than this is not worth a new block.
const LEAST_GAP: usize = 128;
/// If pixels are further apart than this, they are picked out one by one.
const MOST_STRIDE: usize = 8;

impl Crop for Upright {
    type Samples = [BinWeights; 2];

    fn samples(set: &RoiSet, roi: &Roi) -> Option<Self::Samples> {
        let mut weights = Default::default();
        set.weigh(roi, &mut weights);
        weights.iter().all(|axis| axis.bins().any(|taps| !taps.is_empty())).then_some(weights)
    }

    fn window(weights: &Self::Samples) -> [Range<usize>; 2] {
        weights.each_ref().map(|axis| span(axis.bins()))
    }

    fn crop<T: Pixel>(
        [down, across]: &Self::Samples,
        image: &Image<T>,
        bins: [usize; 2],
        first: usize,
        target: ViewMut,
    ) -> Result<()> {
        let (mut rows, mut columns) = (memory::with_capacity(target.shape()[1])?, memory::with_capacity(bins[1])?);
        rows.extend(down.bins().skip(first).take(target.shape()[1]));
        columns.extend(across.bins());
        let [by_row, by_column] = image.strides;
        if 0 < by_row && by_row < by_column {
            let transposed = Image { strides: [by_column, by_row], ..*image };
            return resize(&transposed, &columns, &rows, target.swap_axes(1, 2));
        }
        resize(image, &rows, &columns, target)
    }
}

fn pixels(taps: Taps) -> Range<usize> {
    taps.first().zip(taps.last()).map_or(0..0, |(first, last)| first.0 as usize..last.0 as usize + 1)
}

fn span<'a>(bins: impl Iterator<Item = Taps<'a>>) -> Range<usize> {
    bins.fold(0..0, |all, taps| hull(&all, &pixels(taps)))
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (_, true) => a.clone(),
        (true, _) => b.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// Neighbouring columns of the output, and the pixels that they read. A column that reads too many has several blocks.
struct Block<'a> {
    pixels: Range<usize>,
    first_column: usize,
    columns: &'a [Taps<'a>],
}

/// How a block's pixels lie in a line: as one run that has all channels, or as a run for each.
#[derive(Clone, Copy)]
struct Runs {
    count: usize,
    /// From one pixel to the next.
    step: usize,
}

impl Runs {
    fn new<T: Pixel>(image: &Image<T>) -> Self {
        match image.strides[1] {
            stride if stride > MOST_STRIDE => Self { count: image.channels, step: 1 },
            step => Self { count: if image.depth < MOST_STRIDE { 1 } else { image.channels }, step },
        }
    }

    /// The elements of one run, before padding.
    fn len<T: Pixel>(self, image: &Image<T>, pixels: usize) -> usize {
        let depth = if self.count == 1 { image.depth } else { 0 };
        if pixels == 0 { 0 } else { (pixels - 1) * self.step + depth + 1 }
    }
}

fn blocks<'a>(columns: &'a [Taps<'a>], most_pixels: usize, least_gap: usize) -> Result<Vec<Block<'a>>> {
    let (mut blocks, mut first_column) = (Vec::new(), 0);
    while first_column < columns.len() {
        let rest = &columns[first_column..];
        let (mut count, mut all) = (1, pixels(rest[0]));
        for own in rest[1..rest.len().min(BLOCK_BINS)].iter().copied().map(pixels) {
            let wider = hull(&all, &own);
            if wider.len() > most_pixels || wider.len() >= all.len() + own.len() + least_gap {
                break;
            }
            (count, all) = (count + 1, wider);
        }
        // Blocks that end on a whole vector are stored as whole cache lines.
        let columns = &rest[..if count > LANES && count < rest.len() { count / LANES * LANES } else { count }];
        memory::reserve(&mut blocks, 1)?;
        blocks.push(Block { pixels: span(columns.iter().copied()), first_column, columns });
        first_column += columns.len();
    }
    Ok(blocks)
}

fn resize<T: Pixel>(image: &Image<T>, rows: &[Taps], columns: &[Taps], mut target: ViewMut) -> Result<()> {
    let runs = Runs::new(image);
    let per_pixel = runs.count * runs.step.max(1);
    let most_pixels = BLOCK_ELEMENTS / per_pixel;
    let blocks = blocks(columns, most_pixels, LEAST_GAP / per_pixel)?;
    let mut band = Band::new(image, runs, columns.len().min(BLOCK_BINS))?;
    for start in (0..rows.len()).step_by(LANES) {
        // The last band overlaps the one before, so that it too is transposed as whole vectors.
        let own = start.min(rows.len().saturating_sub(LANES))..rows.len().min(start + LANES);
        for block in &blocks {
            let (count, first) = (block.columns.len(), block.first_column);
            let mut target = target.reborrow().narrow(1, own.clone()).narrow(2, first..first + count);
            band.destination = Destination::new(&mut target);
            if block.pixels.len() <= most_pixels {
                band.blend(&rows[own.clone()], block.pixels.clone(), block.columns, [true, true])?;
            } else {
                let mut rest = block.columns[0];
                while !rest.is_empty() {
                    let (is_first, end) = (rest.len() == block.columns[0].len(), rest[0].0 as usize + most_pixels);
                    let part = rest.split_off(..rest.partition_point(|tap| (tap.0 as usize) < end)).unwrap_or_default();
                    band.blend(&rows[own.clone()], pixels(part), &[part], [is_first, rest.is_empty()])?;
                }
            }
            let strides = [count * LANES, 1, LANES];
            let tile = View::with_strides(band.tile.as_flattened(), &[image.channels, own.len(), count], &strides)?;
            copy(tile, target);
        }
    }
    Ok(())
}

/// Where a tile will be copied to. Fetching that while the tile is made hides the wait for memory.
#[derive(Clone, Copy, Default)]
struct Destination {
    address: usize,
    /// In bytes, of a channel, a row and a column.
    strides: [usize; 3],
}

impl Destination {
    fn new(target: &mut ViewMut) -> Self {
        let strides = std::array::from_fn(|axis| target.layout().strides()[axis].wrapping_mul(target.dtype().size()));
        Self { address: target.as_mut_ptr().addr(), strides }
    }

    /// Sixteen columns of the tile become as many rows of the output, so each column asks for one of those.
    #[inline(always)]
    fn fetch(self, channel: usize, column: usize) {
        let place = [channel, column % LANES, column / LANES * LANES];
        let address =
            (0..3).fold(self.address, |at, axis| at.wrapping_add(place[axis].wrapping_mul(self.strides[axis])));
        prefetch(std::ptr::without_provenance::<u8>(address));
    }
}

/// The working memory for sixteen rows of the output.
struct Band<'a, T: Pixel> {
    image: &'a Image<'a, T>,
    runs: Runs,
    /// `[row][element]`, and the same as `[element][row]`.
    lines: Scratch<T::Real>,
    elements: Scratch<Lanes<T::Real>>,
    /// `[channel][column][row]`.
    tile: Scratch<Lanes<T::Real>>,
    destination: Destination,
}

impl<'a, T: Pixel> Band<'a, T> {
    fn new(image: &'a Image<'a, T>, runs: Runs, columns: usize) -> Result<Self> {
        let (lines, elements) = (Scratch::new(&[LANES, PITCH])?, Scratch::new(&[PITCH])?);
        Ok(Self {
            image,
            runs,
            lines,
            elements,
            tile: Scratch::new(&[image.channels, columns])?,
            destination: Destination::default(),
        })
    }

    /// Blends `columns`, which read `pixels`, into the tile. The flags say whether this starts and ends their sums.
    fn blend(
        &mut self,
        rows: &[Taps],
        pixels: Range<usize>,
        columns: &[Taps],
        [starts, ends]: [bool; 2],
    ) -> Result<()> {
        let (image, runs) = (self.image, self.runs);
        let len = runs.len(image, pixels.len());
        let padded = len.next_multiple_of(LANES);
        if len > 0 {
            dispatch!(simd => for (row, line) in self.lines.chunks_exact_mut(PITCH).enumerate() {
                for (run, line) in line[..runs.count * padded].chunks_exact_mut(padded).enumerate() {
                    let channel = if runs.count == 1 { 0 } else { image.offsets[run] };
                    let start = (pixels.start * image.strides[1] + channel).wrapping_sub(image.skipped);
                    // Unused rows are zeros, because a stale subnormal would be slow.
                    blend_rows(simd, image, rows.get(row).copied().unwrap_or_default(), start, len, line);
                }
            });
            let shape = [LANES, runs.count * padded];
            let transposed = ViewMut::with_strides(self.elements.as_flattened_mut(), &shape, &[1, LANES])?;
            copy(View::with_strides(&self.lines, &shape, &[PITCH, 1])?, transposed);
        }
        let firsts = std::array::from_fn(|nth| if runs.count == 1 { image.offsets[nth] } else { nth * padded });
        let source = Columns {
            elements: &self.elements,
            firsts,
            first_pixel: pixels.start,
            step: runs.step,
            destination: self.destination,
        };
        let (mean, factor) = (&image.mean, &image.factor);
        source.blend(image.channels, columns, starts, ends.then_some([mean, factor]), &mut self.tile);
        Ok(())
    }
}

/// Sets `line` to the blend of the rows in `taps`: `len` elements of each, from `start` on, and then padding.
#[inline(always)]
fn blend_rows<S: Simd, T: Pixel>(
    simd: S,
    image: &Image<T>,
    taps: Taps,
    start: usize,
    len: usize,
    line: &mut [T::Real],
) {
    if taps.is_empty() {
        return line.fill(T::Real::ZERO);
    }
    let [by_row, by_column] = image.strides;
    for (nth, pair) in taps.chunks(2).enumerate() {
        // A lone row is taken twice, at half its weight: a second row with no weight might be NaN.
        let ([upper, lower], share) = ([pair[0], pair[pair.len() - 1]], pair.len() as f64 / 2.0);
        let weights = [T::Real::from_f64(upper.1 * share), T::Real::from_f64(lower.1 * share)];
        let upper = &image.data[(upper.0 as usize * by_row).wrapping_add(start)..];
        let lower = &image.data[(lower.0 as usize * by_row).wrapping_add(start)..];
        if by_column > MOST_STRIDE || lower.len() < line.len() {
            blend_one_by_one(
                [upper, lower],
                weights,
                if by_column > MOST_STRIDE { by_column } else { 1 },
                nth == 0,
                len,
                line,
            );
            continue;
        }
        // The hardware does not follow short runs from row to row.
        for at in (0..len).step_by(64 / size_of::<T>()) {
            [upper, lower].iter().for_each(|row| prefetch(row.as_ptr().wrapping_add(ROWS_AHEAD * by_row + at)));
        }
        let weights = [V::<T::Real, S>::splat(simd, weights[0]), Vector::splat(simd, weights[1])];
        let sources = upper.as_chunks::<LANES>().0.iter().zip(lower.as_chunks::<LANES>().0);
        for (sums, (upper, lower)) in line.as_chunks_mut::<LANES>().0.iter_mut().zip(sources) {
            let sum = T::load_vector(simd, upper).mul_add(weights[0], T::load_vector(simd, lower) * weights[1]);
            if nth == 0 { sum } else { sum + Vector::load(simd, sums) }.store(sums);
        }
    }
}

const ROWS_AHEAD: usize = 8;

/// For pixels that are far apart, and for the end of the image, past which no vector may read.
#[inline(never)]
fn blend_one_by_one<T: Pixel>(
    rows: [&[T]; 2],
    weights: [T::Real; 2],
    step: usize,
    is_first: bool,
    len: usize,
    line: &mut [T::Real],
) {
    if is_first {
        line.fill(T::Real::ZERO);
    }
    for (at, sum) in line[..len].iter_mut().enumerate() {
        let [upper, lower] = rows.map(|row| T::Real::from_f64(row[at * step].to_f64()));
        *sum += upper * weights[0] + lower * weights[1];
    }
}

/// The transposed lines of a block.
struct Columns<'a, F> {
    elements: &'a [Lanes<F>],
    /// Where each channel of `first_pixel` is.
    firsts: [usize; CHANNELS],
    first_pixel: usize,
    step: usize,
    destination: Destination,
}

type Normalise<'a, F> = Option<[&'a [F; CHANNELS]; 2]>;

impl<F: Real> Columns<'_, F> {
    /// Adds to the tile unless this `starts` the sums. `normalise` has each channel's mean and factor, if this ends them.
    fn blend(&self, channels: usize, columns: &[Taps], starts: bool, normalise: Normalise<F>, tile: &mut [Lanes<F>]) {
        dispatch!(simd => match channels {
            1 => self.blend_channels::<_, 1>(simd, columns, starts, normalise, tile),
            2 => self.blend_channels::<_, 2>(simd, columns, starts, normalise, tile),
            3 => self.blend_channels::<_, 3>(simd, columns, starts, normalise, tile),
            _ => self.blend_channels::<_, CHANNELS>(simd, columns, starts, normalise, tile),
        });
    }

    #[inline(always)]
    fn blend_channels<S: Simd, const C: usize>(
        &self,
        simd: S,
        columns: &[Taps],
        starts: bool,
        normalise: Normalise<F>,
        tile: &mut [Lanes<F>],
    ) {
        let [mean, factor] = normalise.unwrap_or([&[F::ZERO; CHANNELS], &[F::ONE; CHANNELS]]).map(|values| *values);
        for (column, taps) in columns.iter().enumerate() {
            let mut sums = [V::<F, S>::splat(simd, F::ZERO); C];
            for &(pixel, weight) in *taps {
                let (at, weight) =
                    ((pixel as usize - self.first_pixel) * self.step, Vector::splat(simd, F::from_f64(weight)));
                for (sum, first) in sums.iter_mut().zip(self.firsts) {
                    *sum = V::<F, S>::load(simd, &self.elements[first + at]).mul_add(weight, *sum);
                }
            }
            for (channel, &sum) in sums.iter().enumerate() {
                self.destination.fetch(channel, column);
                let target = &mut tile[channel * columns.len() + column];
                let sum = if starts { sum } else { sum + Vector::load(simd, target) };
                ((sum - Vector::splat(simd, mean[channel])) * Vector::splat(simd, factor[channel])).store(target);
            }
        }
    }
}
