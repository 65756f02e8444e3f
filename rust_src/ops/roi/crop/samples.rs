//! Bilinear samples along a slanted line of an image.
//!
//! Placing, fetching and blending are separate passes over a batch. That leaves the fetches, which cannot be vectors,
//! in a loop so short that many of their cache misses overlap.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, i32x16, u32x16, u64x8};

use super::image::{CHANNELS, Image};
use crate::Result;
use crate::cpu::convert::Stored;
use crate::dtype::{DType, Scalar};
use crate::memory::Scratch;
use crate::ops::roi::lattice::Lattice;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};

pub(super) const BATCH: usize = 128;

/// Each channel of a batch.
pub(super) type Values<F> = [[F; BATCH]; CHANNELS];

/// Where the samples of a batch lie in the image's data.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Places {
    upper_left: [u64; BATCH],
    /// From there to the lower and to the right neighbour, or 0 if that has no weight: it might be NaN.
    steps: [[u64; BATCH]; 2],
}

pub(super) struct Sampler<'a, T: Stored> {
    lattice: &'a Lattice,
    image: &'a Image<'a, T>,
    places: Scratch<Places>,
    /// The weights of the lower and of the right neighbours. Off the image, the first is negative.
    fractions: Scratch<[T::Real; BATCH]>,
    /// The four pixels around each sample: one channel of them, or all if they are packed in a word.
    corners: Scratch<[T; BATCH]>,
    words: Scratch<[u32; BATCH]>,
}

impl<'a, T: Stored> Sampler<'a, T> {
    pub fn new(lattice: &'a Lattice, image: &'a Image<'a, T>) -> Result<Self> {
        let (places, fractions) = (Scratch::new(&[1])?, Scratch::new(&[2])?);
        Ok(Self { lattice, image, places, fractions, corners: Scratch::zeroed(&[4])?, words: Scratch::new(&[4])? })
    }

    /// Whether eight bytes hold all channels of two neighbouring pixels.
    #[inline(always)]
    fn is_packed(&self) -> bool {
        T::DTYPE == DType::U8 && self.image.depth < size_of::<u32>() && self.image.strides[1] <= size_of::<u32>()
    }

    /// Adds `count` samples to `sums`, or sets them if this `is_first`. They are `first + nth * step` steps along the row of
    /// the lattice whose middle is at `origin`. The entries up to the end of the last vector get arbitrary values.
    #[inline(always)]
    pub fn sample<S: Simd>(
        &mut self,
        simd: S,
        origin: [f64; 2],
        [first, step]: [f64; 2],
        count: usize,
        is_first: bool,
        sums: &mut Values<T::Real>,
    ) {
        let vectors = count.div_ceil(LANES);
        self.place(simd, origin, [first, step], vectors * LANES);
        let (image, places) = (self.image, &self.places[0]);
        let [down, across] = [self.fractions[0].as_chunks::<LANES>().0, self.fractions[1].as_chunks().0];
        if self.is_packed() {
            fetch_words(bytemuck::cast_slice(image.data), image.strides, &places.upper_left[..count], &mut self.words);
            for vector in 0..vectors {
                let weights = Weights::<S, T::Real>::new(simd, &down[vector], &across[vector]);
                for (sums, &offset) in sums[..image.channels].iter_mut().zip(&image.offsets) {
                    let mut corners = [weights.zeros; 4];
                    for (corner, words) in corners.iter_mut().zip(&*self.words) {
                        *corner = byte_of::<S, T::Real>(simd, &words.as_chunks().0[vector], offset);
                    }
                    weights.blend(simd, corners, is_first, &mut sums.as_chunks_mut().0[vector]);
                }
            }
            return;
        }
        for (sums, &offset) in sums[..image.channels].iter_mut().zip(&image.offsets) {
            fetch(&image.data[offset..], places, count, &mut self.corners);
            for vector in 0..vectors {
                let weights = Weights::<S, T::Real>::new(simd, &down[vector], &across[vector]);
                let mut corners = [weights.zeros; 4];
                for (corner, values) in corners.iter_mut().zip(&*self.corners) {
                    *corner = T::load_vector(simd, &values.as_chunks().0[vector]);
                }
                weights.blend(simd, corners, is_first, &mut sums.as_chunks_mut().0[vector]);
            }
        }
    }

    #[inline(always)]
    fn place<S: Simd>(&mut self, simd: S, origin: [f64; 2], [first, step]: [f64; 2], count: usize) {
        let (lattice, is_packed, places) = (self.lattice.clone(), self.is_packed(), &mut self.places[0]);
        let (strides, skipped) = (self.image.strides.map(|stride| stride as f64), self.image.skipped as f64);
        let limits = lattice.window.each_ref().map(|window| [window.start as f64, window.end as f64 - 1.0]);
        let (mut nth, splat) = (f64x8::from_fn(simd, |lane| lane as f64), |value| f64x8::splat(simd, value));
        for start in (0..count.min(BATCH) / 8).map(|group| 8 * group) {
            let (positions, is_read) = lattice.positions(origin, nth * step + first);
            let mut offsets = splat(-skipped);
            for axis in 0..2 {
                let position = is_read.select(positions[axis], splat(0.0)).max(limits[axis][0]).min(limits[axis][1]);
                let (low, mut fraction) = (position.floor(), position - position.floor());
                offsets = low.mul_add(strides[axis], offsets);
                if !is_packed {
                    // On a whole position, both neighbours are that pixel.
                    let is_whole = fraction.simd_eq(0.0);
                    fraction = is_whole.select(splat(0.5), fraction);
                    integers(is_whole.select(splat(0.0), splat(strides[axis])))
                        .store_slice(&mut places.steps[axis][start..][..8]);
                }
                let wide: [f64; 8] = if axis == 0 { is_read.select(fraction, splat(-1.0)) } else { fraction }.into();
                for (narrow, wide) in self.fractions[axis][start..][..8].iter_mut().zip(wide) {
                    *narrow = T::Real::from_f64(wide);
                }
            }
            integers(offsets).store_slice(&mut places.upper_left[start..][..8]);
            nth += 8.0;
        }
    }
}

/// Of whole numbers from 0 to 2⁵². Adding that much leaves them in the low bits, and AVX2 has no conversion.
#[inline(always)]
fn integers<S: Simd>(values: f64x8<S>) -> u64x8<S> {
    let bits: u64x8<S> = (values + (1u64 << 52) as f64).bitcast();
    bits & ((1 << 52) - 1)
}

#[inline(never)]
fn fetch<T: Copy>(plane: &[T], places: &Places, count: usize, corners: &mut [[T; BATCH]]) {
    let corners: &mut [_; 4] = corners.try_into().expect("there are four");
    for nth in 0..count.min(BATCH) {
        let [at, down, right] =
            [places.upper_left[nth], places.steps[0][nth], places.steps[1][nth]].map(|at| at as usize);
        for (corner, step) in corners.iter_mut().zip([0, right, down, down + right]) {
            corner[nth] = plane[at + step];
        }
    }
}

/// Bytes are never NaN, so the neighbours are read whether they have weight or not.
#[inline(never)]
fn fetch_words(data: &[u8], [down, right]: [usize; 2], upper_left: &[u64], words: &mut [[u32; BATCH]]) {
    let words: &mut [_; 4] = words.try_into().expect("there are four");
    for (nth, &at) in upper_left.iter().enumerate().take(BATCH) {
        for (row, at) in [at as usize, at as usize + down].into_iter().enumerate() {
            let bytes = data.get(at..at + 8).and_then(<[u8]>::first_chunk);
            let pair = bytes.map_or_else(|| last_bytes(data, at), |&bytes| u64::from_le_bytes(bytes));
            (words[2 * row][nth], words[2 * row + 1][nth]) = (pair as u32, (pair >> (8 * right)) as u32);
        }
    }
}

/// The bytes from `at` to the end of the image, padded.
#[cold]
#[inline(never)]
fn last_bytes(data: &[u8], at: usize) -> u64 {
    data.iter().skip(at).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[inline(always)]
fn byte_of<S: Simd, F: Real>(simd: S, words: &[u32; LANES], nth: usize) -> V<F, S> {
    let bytes: i32x16<S> = ((u32x16::simd_from(simd, *words) >> (8 * nth as u32)) & 0xff).bitcast();
    // Bytes are only ever blended as `f32`, so this cast cannot fail.
    let values: Lanes<F> = bytemuck::cast::<Lanes<f32>, _>(bytes.to_float::<f32x16<S>>().into());
    Vector::load(simd, &values)
}

/// Those of a vector of samples.
struct Weights<S: Simd, F: Real> {
    zeros: V<F, S>,
    /// Of the upper and the lower row, and of the left and the right column.
    rows: [V<F, S>; 2],
    columns: [V<F, S>; 2],
}

impl<S: Simd, F: Real> Weights<S, F> {
    #[inline(always)]
    fn new(simd: S, down: &Lanes<F>, across: &Lanes<F>) -> Self {
        let (down, across, ones) =
            (Vector::load(simd, down), Vector::load(simd, across), V::<F, S>::splat(simd, F::ONE));
        Self { zeros: Vector::splat(simd, F::ZERO), rows: [ones - down, down], columns: [ones - across, across] }
    }

    #[inline(always)]
    fn blend(&self, simd: S, corners: [V<F, S>; 4], is_first: bool, sums: &mut Lanes<F>) {
        let upper = corners[0].mul_add(self.columns[0], corners[1] * self.columns[1]);
        let lower = corners[2].mul_add(self.columns[0], corners[3] * self.columns[1]);
        let value = upper.mul_add(self.rows[0], lower * self.rows[1]);
        let value = Vector::select(self.zeros.le(self.rows[1]), value, self.zeros);
        if is_first { value } else { value + Vector::load(simd, sums) }.store(sums);
    }
}
