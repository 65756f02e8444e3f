//! Upright crops where one instruction can shuffle the bytes of two whole vectors, as with AVX-512.
//!
//! The pixels that sixteen neighbouring columns read mostly lie within 128 bytes, so a shuffle picks them out and widens
//! them at once. Each row of the image is resampled that way once, and rows are blended straight into the output. This
//! is several times as fast as transposing, but only while the box is not shrunk by much.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x64};

use super::image::{Image, Pixel};
use crate::cpu::simd::{self, dispatch};
use crate::dtype::{DType, Scalar};
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::Taps;
use crate::vector::{LANES, Lanes};
use crate::{Result, ViewMut};

const WINDOW: usize = 128;
/// With more shuffles for the average vector of columns, or more rows for one of the output, transposing is faster.
const MOST_SHUFFLES: usize = 6;
const MOST_ROWS: usize = 8;

/// One tap of each of sixteen columns. A lane that has none in this window gets a zero, because a pixel might be NaN.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Shuffle {
    indices: [[u8; 4]; LANES],
    weights: Lanes<f32>,
}

/// How to resample a row of one channel.
pub(super) struct Shuffles {
    shuffles: Scratch<Shuffle>,
    /// Where the window of each starts, in bytes from `first`.
    starts: Vec<usize>,
    /// How many each vector of columns has.
    counts: Vec<usize>,
    /// The bytes of a row that are read, padding included.
    first: usize,
    len: usize,
}

impl Shuffles {
    /// `None` unless this way is possible, and the faster one. `target` is `[channel, row, column]`.
    pub fn new<T: Pixel>(image: &Image<T>, rows: &[Taps], columns: &[Taps], target: &ViewMut) -> Result<Option<Self>> {
        if !matches!(T::DTYPE, DType::U8 | DType::F32) {
            return Ok(None);
        }
        let (layout, vectors) = (target.layout(), columns.len().div_ceil(LANES));
        let has_dense_planes = layout.dtype == DType::F32 && layout.strides()[1..] == [columns.len(), 1];
        if !simd::has_wide_registers() || !has_dense_planes || rows.iter().any(|taps| taps.len() > MOST_ROWS) {
            return Ok(None);
        }
        let (size, room) = (size_of::<T>(), MOST_SHUFFLES * vectors);
        let mut shuffles = Scratch::<Shuffle>::new(&[room])?;
        let (mut starts, mut counts) = (memory::with_capacity(room)?, memory::with_capacity(vectors)?);
        let offset = |pixel: u32| pixel as usize * image.strides[1] * size;
        for columns in columns.chunks(LANES) {
            let before = starts.len();
            for nth in 0..columns.iter().map(|taps| taps.len()).fold(0, usize::max) {
                let mut waiting = [None; LANES];
                waiting.iter_mut().zip(columns).for_each(|(tap, taps)| *tap = taps.get(nth));
                while let Some(start) = waiting.iter().flatten().map(|tap| offset(tap.0)).min() {
                    let Some(shuffle) = shuffles.get_mut(starts.len()) else { return Ok(None) };
                    *shuffle = Shuffle { indices: [[u8::MAX; 4]; LANES], weights: [0.0; LANES] };
                    for (lane, tap) in waiting.iter_mut().enumerate() {
                        if let Some(&(pixel, weight)) = tap.take_if(|tap| offset(tap.0) + size <= start + WINDOW) {
                            (0..size)
                                .for_each(|byte| shuffle.indices[lane][byte] = (offset(pixel) - start + byte) as u8);
                            shuffle.weights[lane] = weight as f32;
                        }
                    }
                    starts.push(start);
                }
            }
            counts.push(starts.len() - before);
        }
        let first = starts.iter().copied().min().unwrap_or(0);
        starts.iter_mut().for_each(|start| *start -= first);
        let len = starts.iter().copied().fold(0, usize::max) + WINDOW;
        Ok(Some(Self { shuffles, starts, counts, first, len }))
    }

    pub fn resize<T: Pixel>(&self, image: &Image<T>, rows: &[Taps], mut target: ViewMut) -> Result<()> {
        /// The hardware does not follow short runs from row to row, so this many rows down is asked for.
        const ROWS_AHEAD: usize = 6;
        let (data, size): (&[u8], _) = (bytemuck::cast_slice(image.data), size_of::<T>());
        let (vectors, columns, row_bytes) = (self.counts.len(), target.shape()[2], image.strides[0] * size);
        // The resampled rows that are in use.
        let (mut lines, mut padded) = (Scratch::<Lanes<f32>>::new(&[MOST_ROWS, vectors])?, Vec::new());
        for channel in 0..image.channels {
            let plane = target.reborrow().select(0, channel).into_slice::<f32>().expect("`new` has checked");
            let [mean, factor] = [image.mean, image.factor].map(|values| values[channel].to_f64() as f32);
            let origin = (image.offsets[channel] * size + self.first).wrapping_sub(image.skipped * size);
            let mut held = Held::default();
            dispatch!(simd => {
                for (taps, output) in rows.iter().zip(plane.chunks_exact_mut(columns)) {
                    let mut sources = [(0, 0.0); MOST_ROWS];
                    for (source, &(row, weight)) in sources.iter_mut().zip(*taps) {
                        let (slot, is_new) = held.slot_for(row, taps);
                        *source = (slot * vectors, weight as f32);
                        if !is_new {
                            continue;
                        }
                        let mut bytes = &data[origin.wrapping_add(row as usize * row_bytes)..];
                        if bytes.len() < self.len {
                            bytes = pad(bytes, self.len, &mut padded)?;
                        }
                        let ahead = bytes.as_ptr().wrapping_add(ROWS_AHEAD * row_bytes);
                        self.resample::<_, T>(simd, &bytes[..self.len], ahead, &mut lines[slot * vectors..][..vectors]);
                    }
                    // A constant count lets the common case unroll.
                    match sources[..taps.len()] {
                        [a, b] => blend(simd, &lines, &[a, b], [mean, factor], output),
                        ref sources => blend(simd, &lines, sources, [mean, factor], output),
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// `ahead` is where a later row starts.
    #[inline(always)]
    fn resample<S: Simd, T: Pixel>(&self, simd: S, bytes: &[u8], ahead: *const u8, line: &mut [Lanes<f32>]) {
        let mut shuffles = self.shuffles.iter().zip(&self.starts);
        for (target, &count) in line.iter_mut().zip(&self.counts) {
            let mut sum = f32x16::splat(simd, 0.0);
            for (shuffle, &start) in shuffles.by_ref().take(count) {
                prefetch(ahead.wrapping_add(start + WINDOW / 2));
                let (low, high) = bytes[start..start + WINDOW].split_at(WINDOW / 2);
                let indices = u8x64::from_slice(simd, shuffle.indices.as_flattened());
                let picked =
                    u8x64::from_slice(simd, low).concat_swizzle_dyn_precise(u8x64::from_slice(simd, high), indices);
                let values: f32x16<S> =
                    if T::DTYPE == DType::U8 { picked.bitcast::<i32x16<S>>().to_float() } else { picked.bitcast() };
                sum = values.mul_add(f32x16::simd_from(simd, shuffle.weights), sum);
            }
            sum.store_slice(target);
        }
    }
}

/// Which row of the image each line holds.
#[derive(Default)]
struct Held([Option<u32>; MOST_ROWS]);

impl Held {
    /// The line for `row`, and whether it has yet to be filled. No row of `taps` is given up for it.
    #[inline(always)]
    fn slot_for(&mut self, row: u32, taps: Taps) -> (usize, bool) {
        if let Some(slot) = self.0.iter().position(|&held| held == Some(row)) {
            return (slot, false);
        }
        let is_free = |held: &Option<u32>| taps.iter().all(|tap| Some(tap.0) != *held);
        let slot = self.0.iter().position(is_free).expect("there are as many lines as taps");
        self.0[slot] = Some(row);
        (slot, true)
    }
}

/// For the end of the image, past which no window may read.
#[cold]
fn pad<'a>(bytes: &[u8], len: usize, padded: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    padded.clear();
    memory::reserve(padded, len)?;
    padded.extend(bytes);
    padded.resize(len, 0);
    Ok(padded)
}

/// Each of `sources` is the start of a line, and its weight.
#[inline(always)]
fn blend<S: Simd>(
    simd: S,
    lines: &[Lanes<f32>],
    sources: &[(usize, f32)],
    [mean, factor]: [f32; 2],
    output: &mut [f32],
) {
    for (vector, target) in output.chunks_mut(LANES).enumerate() {
        let mut sum = f32x16::splat(simd, 0.0);
        for &(start, weight) in sources {
            sum = f32x16::simd_from(simd, lines[start + vector]).mul_add(weight, sum);
        }
        let values: Lanes<f32> = ((sum - mean) * factor).into();
        match target.first_chunk_mut() {
            Some(whole) => *whole = values,
            None => target.copy_from_slice(&values[..target.len()]),
        }
    }
}
