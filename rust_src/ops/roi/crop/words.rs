//! Resamples a row whose columns each read two neighbouring pixels, if those fit one word of eight bytes.
//!
//! They do in a camera's frame, with all their channels, and in a plane of float32. The words are picked out one by one,
//! so only the sampled pixels are touched, however much the box is shrunk.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u64x4};

use super::by_rows::{Reach, Resampler};
use super::columns::span;
use super::image::Image;
use crate::Result;
use crate::cpu::convert::Stored;
use crate::dtype::DType;
use crate::memory::{Scratch, prefetch};
use crate::ops::roi::bins::Taps;
use crate::vector::{LANES, Lanes};

const WORD: usize = size_of::<u64>();
/// The columns in a vector. With sixteen, AVX2 would run out of registers.
const COLUMNS: usize = LANES / 2;

pub(super) struct Words {
    /// Of each column's left pixel, in bytes of the reach.
    offsets: Scratch<[u32; COLUMNS]>,
    /// Those of the left pixels, and those of the right.
    weights: Scratch<[[f32; COLUMNS]; 2]>,
    picked: Scratch<[u64; COLUMNS]>,
    /// The bytes from a pixel to the next.
    step: usize,
    reach: Reach,
}

impl Words {
    /// `None` unless this way is possible.
    pub fn new<T: Stored>(image: &Image<T>, columns: &[Taps]) -> Result<Option<Self>> {
        let (step, pixels) = (image.strides[1] * size_of::<T>(), span(columns.iter().copied()));
        let is_bilinear = |taps: &Taps| taps.len() < 2 || (taps.len() == 2 && taps[0].0 + 1 == taps[1].0);
        if step > WORD / 2 || u32::try_from(pixels.len() * step).is_err() || !columns.iter().all(is_bilinear) {
            return Ok(None);
        }
        let vectors = [columns.len().next_multiple_of(LANES) / COLUMNS];
        let (mut offsets, mut weights) =
            (Scratch::<[u32; COLUMNS]>::zeroed(&vectors)?, Scratch::<[[f32; COLUMNS]; 2]>::zeroed(&vectors)?);
        for ((columns, offsets), weights) in columns.chunks(COLUMNS).zip(&mut *offsets).zip(&mut *weights) {
            for (lane, taps) in columns.iter().enumerate() {
                offsets[lane] = taps.first().map_or(0, |tap| (tap.0 as usize - pixels.start) * step) as u32;
                weights.iter_mut().zip(*taps).for_each(|(weights, tap)| weights[lane] = tap.1 as f32);
            }
        }
        // A fourth byte would be the sign of its lane.
        let is_shared = T::DTYPE == DType::U8 && image.depth < 3;
        let reach = Reach { first: pixels.start * step, len: pixels.len() * step + WORD, is_shared };
        Ok(Some(Self { offsets, weights, picked: Scratch::new(&vectors)?, step, reach }))
    }

    #[inline(never)]
    fn pick(&mut self, bytes: &[u8], ahead: usize) {
        for (offsets, words) in self.offsets.iter().zip(&mut *self.picked) {
            prefetch(bytes.as_ptr().wrapping_add(ahead + offsets[0] as usize));
            prefetch(bytes.as_ptr().wrapping_add(ahead + offsets[COLUMNS / 2] as usize));
            for (word, start) in words.iter_mut().zip(offsets.map(|offset| offset as usize)) {
                *word = u64::from_le_bytes(bytes[start..start + WORD].try_into().expect("it is a word"));
            }
        }
    }

    /// Calls `blend` with the left and right pixels that have been picked for each vector, their weights, and its place.
    #[inline(always)]
    fn for_each<S: Simd, const C: usize>(
        &self,
        simd: S,
        line: &mut [[Lanes<f32>; C]],
        blend: impl Fn([i32x8<S>; 2], [f32x8<S>; 2], &mut [Lanes<f32>; C], usize),
    ) {
        let (picked, weights) = (self.picked.as_chunks::<2>().0, self.weights.as_chunks::<2>().0);
        let shift = 8 * self.step as u32;
        for ((targets, picked), weights) in line.iter_mut().zip(picked).zip(weights) {
            for half in 0..2 {
                let (first, second) = picked[half].split_at(COLUMNS / 2);
                let (first, second) = (u64x4::from_slice(simd, first), u64x4::from_slice(simd, second));
                let lefts = first.bitcast::<i32x8<S>>().unzip_low(second.bitcast::<i32x8<S>>());
                let rights = (first >> shift).bitcast::<i32x8<S>>().unzip_low((second >> shift).bitcast::<i32x8<S>>());
                let weights = [f32x8::simd_from(simd, weights[half][0]), f32x8::simd_from(simd, weights[half][1])];
                blend([lefts, rights], weights, targets, half * COLUMNS);
            }
        }
    }
}

impl Resampler for Words {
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
        if T::DTYPE == DType::U8 && self.reach.is_shared {
            self.pick(bytes, ahead);
            let (masks, scales) =
                (channels.map(|byte| 255 << (8 * byte)), channels.map(|byte| 1.0 / (1 << (8 * byte)) as f32));
            return self.for_each(
                simd,
                line,
                #[inline(always)]
                |pixels, weights, targets, first| {
                    for nth in 0..C {
                        (blend_bytes(pixels, weights, masks[nth]) * scales[nth])
                            .store_slice(&mut targets[nth][first..][..COLUMNS]);
                    }
                },
            );
        }
        for nth in 0..C {
            self.pick(&bytes[channels[nth]..], ahead);
            self.for_each(
                simd,
                line,
                #[inline(always)]
                |pixels, weights, targets, first| {
                    let sums = if T::DTYPE == DType::U8 {
                        blend_bytes(pixels, weights, 255)
                    } else {
                        blend_floats(simd, pixels, weights)
                    };
                    sums.store_slice(&mut targets[nth][first..][..COLUMNS]);
                },
            );
        }
    }
}

/// The byte of each pixel that `mask` has, blended where it lies.
#[inline(always)]
fn blend_bytes<S: Simd>([lefts, rights]: [i32x8<S>; 2], weights: [f32x8<S>; 2], mask: i32) -> f32x8<S> {
    (rights & mask).to_float::<f32x8<S>>().mul_add(weights[1], (lefts & mask).to_float::<f32x8<S>>() * weights[0])
}

#[inline(always)]
fn blend_floats<S: Simd>(simd: S, pixels: [i32x8<S>; 2], weights: [f32x8<S>; 2]) -> f32x8<S> {
    let mut sums = f32x8::splat(simd, 0.0);
    for side in 0..2 {
        // A pixel with no weight might be NaN.
        let values = weights[side].simd_gt(0.0).select(pixels[side].bitcast::<f32x8<S>>(), f32x8::splat(simd, 0.0));
        sums = values.mul_add(weights[side], sums);
    }
    sums
}
