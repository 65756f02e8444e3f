//! Crops of upright boxes, whose weights are separable.
//!
//! Sixteen rows of the output are made together. Each is first blended from the image's rows, along the elements as
//! they lie. The sixteen lines are then transposed, so that one vector holds one element of them all. Blending the
//! columns is now plain vector arithmetic, with no gather, at any scale and for any order of the channels.
//!
//! That works for every crop. Most crops of `u8` and `f32` take the faster way of [`by_rows`].

use std::ops::Range;

use fearless_simd::Simd;

use super::by_rows;
use super::columns::{Blocks, Destination, ELEMENTS, MOST_COLUMNS, MOST_STRIDE, Runs, Source, ZEROS, span};
use super::cpu::Crop;
use super::image::{CHANNELS, Image};
use super::shuffled::Shuffles;
use super::words::Words;
use crate::cpu::convert::Stored;
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::dtype::{DType, Scalar};
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::{BinWeights, Taps};
use crate::ops::roi::regions::{Roi, RoiSet, Upright};
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};
use crate::{Result, View, ViewMut};

/// Room for a block's elements. It is an odd number of cache lines, so that the lines do not share cache sets.
const PITCH: usize = ELEMENTS + LANES;

impl Crop for Upright {
    type Samples = [BinWeights; 2];

    fn samples(set: &RoiSet, roi: &Roi) -> Result<Option<Self::Samples>> {
        let mut weights = Default::default();
        set.weigh(roi, &mut weights)?;
        Ok(weights.iter().all(|axis| axis.bins().any(|taps| !taps.is_empty())).then_some(weights))
    }

    fn window(weights: &Self::Samples) -> [Range<usize>; 2] {
        weights.each_ref().map(|axis| span(axis.bins()))
    }

    fn crop<T: Stored>(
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

fn resize<T: Stored>(image: &Image<T>, rows: &[Taps], columns: &[Taps], mut target: ViewMut) -> Result<()> {
    if const { matches!(T::DTYPE, DType::U8 | DType::F32) } && by_rows::suits(rows, &target) {
        if let Some(shuffles) = Shuffles::new(image, columns)? {
            return by_rows::resize(shuffles, image, rows, target);
        }
        if let Some(words) = Words::new(image, columns)? {
            return by_rows::resize(words, image, rows, target);
        }
    }
    let runs = Runs::new(image);
    let blocks = Blocks::<T::Real>::new(columns, runs)?;
    // `[row][element]`, the same as `[element][row]`, and the tile as `[channel][column][row]`.
    let mut lines = Scratch::<T::Real>::new(&[LANES, PITCH])?;
    let mut elements = Scratch::<[Lanes<T::Real>; ELEMENTS]>::new(&[1])?;
    let mut tile = Scratch::<[Lanes<T::Real>; MOST_COLUMNS]>::new(&[CHANNELS])?;
    elements[0][ZEROS] = [T::Real::ZERO; LANES];
    let mut pairs = Vec::new();
    for start in (0..rows.len()).step_by(LANES) {
        // The last band overlaps the one before, so that it too is transposed as whole vectors.
        let band = start.min(rows.len().saturating_sub(LANES))..rows.len().min(start + LANES);
        pair_up(&rows[band.clone()], image, &mut pairs)?;
        for (block, taps) in blocks.iter() {
            let len = runs.len(block.pixels.len());
            let padded = len.next_multiple_of(LANES);
            if len > 0 {
                for run in 0..runs.count {
                    let start = block.pixels.start * image.strides[1] + runs.offsets[run];
                    dispatch!(simd => blend_rows(simd, image, &pairs, start, len, &mut lines[run * padded..]));
                }
                let shape = [LANES, runs.count * padded];
                let transposed = ViewMut::with_strides(elements[0].as_flattened_mut(), &shape, &[1, LANES])?;
                copy(View::with_strides(&lines, &shape, &[PITCH, 1])?, transposed);
            }
            let mut target = target.reborrow().narrow(1, band.clone()).narrow(2, block.columns.clone());
            let (mean, factor) = (image.mean, image.factor);
            let source = Source { elements: &elements[0], firsts: runs.firsts(padded), block, taps, mean, factor };
            source.blend(image.channels, Destination::new(&mut target), &mut tile);
            if block.ends_sums {
                let strides = [MOST_COLUMNS * LANES, 1, LANES];
                copy(View::with_strides(tile.as_flattened().as_flattened(), target.shape(), &strides)?, target);
            }
        }
    }
    Ok(())
}

/// Two rows of the image that add to a line.
struct Pair<F> {
    line: usize,
    is_first: bool,
    /// Of each row's first column in the image's data, wrapping. `None` clears the line.
    offsets: Option<[usize; 2]>,
    weights: [F; 2],
}

/// Overwrites `pairs` with those of a band whose rows have these taps.
fn pair_up<T: Stored>(rows: &[Taps], image: &Image<T>, pairs: &mut Vec<Pair<T::Real>>) -> Result<()> {
    pairs.clear();
    for line in 0..LANES {
        let taps = rows.get(line).copied().unwrap_or_default();
        memory::reserve(pairs, taps.len() + 1)?;
        if taps.is_empty() {
            // Unused lines too, because a stale subnormal would be slow.
            pairs.push(Pair { line, is_first: true, offsets: None, weights: [T::Real::ZERO; 2] });
        }
        for (nth, own) in taps.chunks(2).enumerate() {
            // A lone row is taken twice, at half its weight: a second row with no weight might be NaN.
            let (both, share) = ([own[0], own[own.len() - 1]], own.len() as f64 / 2.0);
            let offsets = Some(both.map(|tap| (tap.0 as usize * image.strides[0]).wrapping_sub(image.skipped)));
            pairs.push(Pair {
                line,
                is_first: nth == 0,
                offsets,
                weights: both.map(|tap| T::Real::from_f64(tap.1 * share)),
            });
        }
    }
    Ok(())
}

/// Blends `len` elements of each row, from `start` on, into the lines. Each is padded to whole vectors.
#[inline(always)]
fn blend_rows<S: Simd, T: Stored>(
    simd: S,
    image: &Image<T>,
    pairs: &[Pair<T::Real>],
    start: usize,
    len: usize,
    lines: &mut [T::Real],
) {
    /// The hardware does not follow short runs from row to row, so this many rows down is asked for.
    const ROWS_AHEAD: usize = 8;
    let (padded, ahead) = (len.next_multiple_of(LANES), ROWS_AHEAD * image.strides[0]);
    let step = if image.strides[1] > MOST_STRIDE { image.strides[1] } else { 1 };
    for pair in pairs {
        let line = &mut lines[pair.line * PITCH..][..padded];
        let Some(offsets) = pair.offsets else {
            line.fill(T::Real::ZERO);
            continue;
        };
        let (upper, lower) =
            (&image.data[offsets[0].wrapping_add(start)..], &image.data[offsets[1].wrapping_add(start)..]);
        if step > 1 || lower.len().min(upper.len()) < padded {
            blend_one_by_one([upper, lower], pair, step, len, line);
            continue;
        }
        let weights = [V::<T::Real, S>::splat(simd, pair.weights[0]), Vector::splat(simd, pair.weights[1])];
        let (upper, lower) = (upper[..padded].as_chunks::<LANES>().0, lower[..padded].as_chunks::<LANES>().0);
        for ((sums, upper), lower) in line.as_chunks_mut::<LANES>().0.iter_mut().zip(upper).zip(lower) {
            prefetch(lower.as_ptr().wrapping_add(ahead));
            let sum = T::load_vector(simd, upper).mul_add(weights[0], T::load_vector(simd, lower) * weights[1]);
            if pair.is_first { sum } else { sum + Vector::load(simd, sums) }.store(sums);
        }
    }
}

/// For pixels that are far apart, and for the end of the image, past which no vector may read.
#[inline(never)]
fn blend_one_by_one<T: Stored>(rows: [&[T]; 2], pair: &Pair<T::Real>, step: usize, len: usize, line: &mut [T::Real]) {
    if pair.is_first {
        line.fill(T::Real::ZERO);
    }
    for (at, sum) in line[..len].iter_mut().enumerate() {
        let [upper, lower] = rows.map(|row| T::Real::from_f64(row[at * step].to_f64()));
        *sum += upper * pair.weights[0] + lower * pair.weights[1];
    }
}
