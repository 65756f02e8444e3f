//! Samples of a map that is read where it lies, with an index for each corner.
#![allow(unsafe_code)]

use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::{Eight, OCTET, Octet, Samples, splat};
use crate::cpu::convert::Stored;
use crate::real::Real;

/// Eight samples of maps that have no border, each of which may be on a map of its own.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Unbordered<F> {
    pub samples: Samples<F>,
    /// The pixel of each corner, or -1 if it is off the map.
    pixels: [Eight<i32>; 4],
}

// SAFETY: as for `Samples`.
unsafe impl<F: Real> bytemuck::Zeroable for Unbordered<F> {}
// SAFETY: as for `Samples`.
unsafe impl<F: Real> bytemuck::Pod for Unbordered<F> {}

impl<F: Real> Unbordered<F> {
    /// Like [`Samples::new`], on maps of `size` that are held row by row.
    #[inline(always)]
    pub fn new<S: Simd>(
        simd: S,
        size: [Octet<F, S>; 2],
        position: [Octet<F, S>; 3],
        origin: i32x8<S>,
        for_gradient: bool,
    ) -> Self {
        let (samples, [row, column]) = Samples::weigh(simd, size, position, -F::ONE, for_gradient);
        let (height, width) = (F::truncate::<S>(size[0]), F::truncate::<S>(size[1]));
        let rows = [row.simd_gt(0), row.simd_ge(0) & row.simd_lt(height)];
        let columns = [column.simd_gt(0), column.simd_lt(width)];
        let last = origin + row * width + column;
        let (corners, mut pixels) = ([last - width - 1, last - width, last - 1, last], [[0; OCTET]; 4]);
        for corner in 0..4 {
            let is_on_map = rows[corner / 2] & columns[corner % 2];
            is_on_map.select(corners[corner], i32x8::splat(simd, -1)).store_slice(&mut pixels[corner]);
        }
        Self { samples, pixels }
    }

    #[inline(always)]
    pub fn weight<S: Simd>(&self, simd: S, corner: usize, lane: usize) -> Octet<F, S> {
        splat(simd, self.samples.weights[corner][lane])
    }

    /// Off the map, this is larger than any pixel's index.
    #[inline(always)]
    pub fn pixel(&self, corner: usize, lane: usize) -> usize {
        self.pixels[corner][lane] as u32 as usize
    }

    pub fn set_pixel(&mut self, corner: usize, lane: usize, pixel: usize) {
        self.pixels[corner][lane] = pixel as i32;
    }
}

/// `count` pixels that are `stride` apart, each with adjacent channels.
#[derive(Clone, Copy)]
pub(crate) struct StridedPixels<'a, T> {
    pub data: &'a [T],
    pub count: usize,
    pub stride: usize,
}

impl<'a, T: Stored> StridedPixels<'a, T> {
    /// The channels from octet `first` on.
    #[inline(always)]
    pub fn run<const N: usize>(self, first: usize) -> ChannelRun<'a, T, N> {
        let data = &self.data[first * OCTET..];
        let last = (self.count - 1).checked_mul(self.stride).and_then(|last| data.get(last..));
        assert!(self.count > 0 && last.is_some_and(|last| last.len() >= N * OCTET));
        ChannelRun(StridedPixels { data, ..self })
    }
}

/// `N` octets of each pixel. The last pixel has been checked to have them all.
#[derive(Clone, Copy)]
pub(crate) struct ChannelRun<'a, T, const N: usize>(StridedPixels<'a, T>);

impl<'a, T: Stored, const N: usize> ChannelRun<'a, T, N> {
    /// Zeros if there is no such pixel. Near the border that is anyone's guess, so it takes no branch.
    #[inline(always)]
    pub fn at(self, pixel: usize) -> &'a [Eight<T>; N] {
        static ZEROS: [f64; 4 * OCTET] = [0.0; 4 * OCTET];
        const { assert!(N <= 4 && size_of::<T>() <= size_of::<f64>()) };
        let StridedPixels { data, count, stride } = self.0;
        let on_map = data.as_ptr().wrapping_add(pixel.wrapping_mul(stride));
        let start = std::hint::select_unpredictable(pixel < count, on_map, ZEROS.as_ptr().cast());
        // SAFETY: `StridedPixels::run` has checked the last pixel, and so all. The zeros are long and aligned enough.
        unsafe { &*start.cast() }
    }
}
