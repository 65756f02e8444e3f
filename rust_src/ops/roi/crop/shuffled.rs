//! Upright crops where one instruction can shuffle the bytes of two whole vectors, as with AVX-512.
//!
//! The pixels that sixteen neighbouring columns read mostly lie within 128 bytes, so a shuffle picks them out and widens
//! them at once. Each row of the image is resampled that way once, and rows are blended straight into the output. This
//! is several times as fast as transposing, but only while the box is not shrunk by much.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x64};

use super::image::Image;
use crate::cpu::convert::Stored;
use crate::cpu::simd::{self, dispatch};
use crate::dtype::{DType, Scalar};
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::Taps;
use crate::tensor::Tiles;
use crate::vector::{LANES, Lanes};
use crate::{Result, ViewMut};

const WINDOW: usize = 128;
/// Channels that are fewer bytes apart than this are picked from the same window.
const MOST_DEPTH: usize = 16;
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

/// How to resample a row.
pub(super) struct Shuffles {
    shuffles: Scratch<Shuffle>,
    /// Where the window of each starts, in bytes from `first`.
    starts: Vec<usize>,
    /// How many each vector of columns has.
    counts: Vec<usize>,
    /// The bytes of a row that are read, padding included.
    first: usize,
    len: usize,
    shares_windows: bool,
}

impl Shuffles {
    /// `None` unless this way is possible, and the faster one. `target` is `[channel, row, column]`.
    pub fn new<T: Stored>(image: &Image<T>, rows: &[Taps], columns: &[Taps], target: &ViewMut) -> Result<Option<Self>> {
        if !matches!(T::DTYPE, DType::U8 | DType::F32) {
            return Ok(None);
        }
        let (layout, vectors) = (target.layout(), columns.len().div_ceil(LANES));
        let has_dense_planes = layout.dtype == DType::F32 && layout.strides()[1..] == [columns.len(), 1];
        if !simd::has_wide_registers() || !has_dense_planes || rows.iter().any(|taps| taps.len() > MOST_ROWS) {
            return Ok(None);
        }
        let (size, room) = (size_of::<T>(), MOST_SHUFFLES * vectors);
        let shares_windows = image.depth * size < MOST_DEPTH;
        let depth = if shares_windows { image.depth * size } else { 0 };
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
                    *shuffle = Shuffle { indices: [[WINDOW as u8; 4]; LANES], weights: [0.0; LANES] };
                    for (lane, tap) in waiting.iter_mut().enumerate() {
                        if let Some(&(pixel, weight)) =
                            tap.take_if(|tap| offset(tap.0) + depth + size <= start + WINDOW)
                        {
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
        Ok(Some(Self { shuffles, starts, counts, first, len, shares_windows }))
    }

    pub fn resize<T: Stored>(&self, image: &Image<T>, rows: &[Taps], target: ViewMut) -> Result<()> {
        let planes = Tiles::new(target, [1])?;
        let plane = |channel| planes.claim([channel]).into_slice::<f32>().expect("`new` has checked");
        if image.channels == 3 {
            return self.resize_channels(image, 0, rows, [0, 1, 2].map(plane));
        }
        (0..image.channels).try_for_each(|channel| self.resize_channels(image, channel, rows, [plane(channel)]))
    }

    /// Fills the `planes` of the channels from `first` on.
    fn resize_channels<T: Stored, const C: usize>(
        &self,
        image: &Image<T>,
        first: usize,
        rows: &[Taps],
        mut planes: [&mut [f32]; C],
    ) -> Result<()> {
        let (data, size): (&[u8], _) = (bytemuck::cast_slice(image.data), size_of::<T>());
        let (vectors, columns, row_bytes) = (self.counts.len(), planes[0].len() / rows.len(), image.strides[0] * size);
        let channels: [usize; C] = std::array::from_fn(|nth| image.offsets[first + nth] * size);
        let [mean, factor] =
            [image.mean, image.factor].map(|values| std::array::from_fn(|nth| values[first + nth].to_f64() as f32));
        let (origin, len) = (self.first.wrapping_sub(image.skipped * size), self.len + image.depth * size);
        // The resampled rows that are in use.
        let mut lines = Scratch::<Lanes<f32>>::new(&[MOST_ROWS, vectors, C])?;
        let (lines, mut held, mut padded) = (lines.as_chunks_mut::<C>().0, Held::default(), Vec::new());
        let mut sources = [(0, 0.0); MOST_ROWS];
        dispatch!(simd => {
            for (nth, taps) in rows.iter().enumerate() {
                for (source, &(row, weight)) in sources.iter_mut().zip(*taps) {
                    let (slot, is_new) = held.slot_for(row, taps);
                    *source = (slot * vectors, weight as f32);
                    if !is_new {
                        continue;
                    }
                    let (start, line) = (origin.wrapping_add(row as usize * row_bytes), &mut lines[slot * vectors..][..vectors]);
                    match data[start..].get(..len) {
                        Some(bytes) => self.resample::<_, T, C>(simd, bytes, channels, row_bytes, line),
                        None => {
                            let channels = self.pad(&data[start..], channels, &mut padded)?;
                            self.resample::<_, T, C>(simd, &padded, channels, 0, line);
                        }
                    }
                }
                let outputs = planes.each_mut().map(|plane| &mut plane[nth * columns..][..columns]);
                // A constant count lets the common case unroll.
                match sources[..taps.len()] {
                    [a, b] => blend(simd, lines, &[a, b], [mean, factor], outputs),
                    ref sources => blend(simd, lines, sources, [mean, factor], outputs),
                }
            }
            Ok(())
        })
    }

    /// For the end of the image, past which no window may read. Returns where the `channels` of `bytes` are in `padded`.
    #[cold]
    fn pad<const C: usize>(&self, bytes: &[u8], channels: [usize; C], padded: &mut Vec<u8>) -> Result<[usize; C]> {
        padded.clear();
        memory::reserve(padded, C * self.len)?;
        let offsets = channels.map(|offset| if self.shares_windows { offset } else { 0 });
        for (nth, (channel, offset)) in channels.into_iter().zip(offsets).enumerate() {
            padded.extend(bytes[channel - offset..].iter().take(self.len));
            padded.resize((nth + 1) * self.len, 0);
        }
        Ok(std::array::from_fn(|nth| if self.shares_windows { offsets[nth] } else { nth * self.len }))
    }

    /// `channels` are offsets into `bytes`.
    #[inline(always)]
    fn resample<S: Simd, T: Stored, const C: usize>(
        &self,
        simd: S,
        bytes: &[u8],
        channels: [usize; C],
        row_bytes: usize,
        line: &mut [[Lanes<f32>; C]],
    ) {
        /// The hardware does not follow short runs from row to row, so this many rows down is asked for.
        const ROWS_AHEAD: usize = 6;
        let mut shuffles = self.shuffles.iter().zip(&self.starts);
        for (targets, &count) in line.iter_mut().zip(&self.counts) {
            let mut sums = [f32x16::splat(simd, 0.0); C];
            for (shuffle, &start) in shuffles.by_ref().take(count) {
                let indices = u8x64::from_slice(simd, shuffle.indices.as_flattened());
                let mut window = [indices; 2];
                for (nth, sum) in sums.iter_mut().enumerate() {
                    let (skipped, shift) = if self.shares_windows { (0, channels[nth]) } else { (channels[nth], 0) };
                    if nth == 0 || !self.shares_windows {
                        let (low, high) = bytes[skipped + start..][..WINDOW].split_at(WINDOW / 2);
                        prefetch(high.as_ptr().wrapping_add(ROWS_AHEAD * row_bytes));
                        window = [u8x64::from_slice(simd, low), u8x64::from_slice(simd, high)];
                    }
                    let picked = window[0].concat_swizzle_dyn_precise(window[1], indices + shift as u8);
                    let values: f32x16<S> =
                        if T::DTYPE == DType::U8 { picked.bitcast::<i32x16<S>>().to_float() } else { picked.bitcast() };
                    *sum = values.mul_add(f32x16::simd_from(simd, shuffle.weights), *sum);
                }
            }
            for (sum, target) in sums.iter().zip(targets) {
                sum.store_slice(target);
            }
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

/// Each of `sources` is the start of a line, and its weight.
#[inline(always)]
fn blend<S: Simd, const C: usize>(
    simd: S,
    lines: &[[Lanes<f32>; C]],
    sources: &[(usize, f32)],
    [mean, factor]: [[f32; C]; 2],
    outputs: [&mut [f32]; C],
) {
    for (channel, output) in outputs.into_iter().enumerate() {
        let (whole, tail) = output.as_chunks_mut::<LANES>();
        let mut last = [0.0; LANES];
        for vector in 0..whole.len() + usize::from(!tail.is_empty()) {
            let mut sum = f32x16::splat(simd, 0.0);
            for &(start, weight) in sources {
                sum = f32x16::simd_from(simd, lines[start + vector][channel]).mul_add(weight, sum);
            }
            ((sum - mean[channel]) * factor[channel]).store_slice(whole.get_mut(vector).unwrap_or(&mut last));
        }
        if !tail.is_empty() {
            tail.copy_from_slice(&last[..tail.len()]);
        }
    }
}
