//! Resamples a row where one instruction can shuffle the bytes of two whole vectors, as with AVX-512.
//!
//! The pixels that sixteen neighbouring columns read mostly lie within 128 bytes, so a shuffle picks them out and widens
//! them at once. That holds only while the box is not shrunk by much.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x64};

use super::by_rows::{Reach, Resampler};
use super::image::Image;
use crate::Result;
use crate::cpu::convert::Stored;
use crate::cpu::simd;
use crate::dtype::DType;
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::Taps;
use crate::vector::{LANES, Lanes};

const WINDOW: usize = 128;
/// Channels that are fewer bytes apart than this are picked from the same window.
const MOST_DEPTH: usize = 16;
/// With more shuffles for the average vector of columns, the other ways are faster.
const MOST_SHUFFLES: usize = 6;

/// One tap of each of sixteen columns. A lane that has none in this window gets a zero, because a pixel might be NaN.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Shuffle {
    indices: [[u8; 4]; LANES],
    weights: Lanes<f32>,
}

pub(super) struct Shuffles {
    shuffles: Scratch<Shuffle>,
    /// Where the window of each starts, in bytes of the reach.
    starts: Vec<usize>,
    /// How many each vector of columns has.
    counts: Vec<usize>,
    reach: Reach,
}

impl Shuffles {
    /// `None` unless this way is possible, and the faster one.
    pub fn new<T: Stored>(image: &Image<T>, columns: &[Taps]) -> Result<Option<Self>> {
        if !simd::has_wide_registers() {
            return Ok(None);
        }
        let vectors = columns.len().div_ceil(LANES);
        let (size, room) = (size_of::<T>(), MOST_SHUFFLES * vectors);
        let is_shared = image.depth * size < MOST_DEPTH;
        let depth = if is_shared { image.depth * size } else { 0 };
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
        Ok(Some(Self { shuffles, starts, counts, reach: Reach { first, len, is_shared } }))
    }
}

impl Resampler for Shuffles {
    fn reach(&self) -> Reach {
        self.reach
    }

    #[inline(always)]
    fn resample<S: Simd, T: Stored, const C: usize>(
        &mut self,
        simd: S,
        bytes: &[u8],
        channels: [usize; C],
        ahead: usize,
        line: &mut [[Lanes<f32>; C]],
    ) {
        let mut shuffles = self.shuffles.iter().zip(&self.starts);
        for (targets, &count) in line.iter_mut().zip(&self.counts) {
            let mut sums = [f32x16::splat(simd, 0.0); C];
            for (shuffle, &start) in shuffles.by_ref().take(count) {
                let indices = u8x64::from_slice(simd, shuffle.indices.as_flattened());
                let mut window = [indices; 2];
                for (nth, sum) in sums.iter_mut().enumerate() {
                    let (skipped, shift) = if self.reach.is_shared { (0, channels[nth]) } else { (channels[nth], 0) };
                    if nth == 0 || !self.reach.is_shared {
                        let (low, high) = bytes[skipped + start..][..WINDOW].split_at(WINDOW / 2);
                        prefetch(high.as_ptr().wrapping_add(ahead));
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
