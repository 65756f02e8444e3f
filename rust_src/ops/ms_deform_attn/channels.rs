//! Holds a run of a head's channels in registers.

use fearless_simd::prelude::*;

use crate::cpu::bilinear::{OCTET, Octet, load};
use crate::cpu::convert::Stored;
use crate::real::{Real, V};
use crate::vector::{LANES, Vector};

/// Calls `$body` for runs of `$N` channels, from `$first` on, that make up the whole octets of `$channels`.
macro_rules! for_each_run {
    ($channels:expr, |$first:ident, $N:ident| $body:expr) => {{
        let (mut $first, channels) = (0, $channels);
        $crate::ops::ms_deform_attn::channels::for_each_run!(@widths $first, channels, $N, $body, 32, 16, 8);
    }};
    (@widths $first:ident, $channels:ident, $N:ident, $body:expr, $($width:literal),*) => {$(
        while $channels - $first >= $width {
            const $N: usize = $width;
            $body;
            $first += $width;
        }
    )*};
}
pub(super) use for_each_run;

/// `N` channels, which is 8, 16 or 32, and then zeros that the compiler drops.
#[derive(Clone, Copy)]
pub(super) struct Run<S: Simd, F: Real, const N: usize>([V<F, S>; 2]);

impl<S: Simd, F: Real, const N: usize> Run<S, F, N> {
    const VECTORS: usize = N.div_ceil(LANES);

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self([Vector::splat(simd, F::ZERO); 2])
    }

    /// The first `N` of `values`.
    #[inline(always)]
    pub fn load(simd: S, values: &[F]) -> Self {
        let mut lanes = [[F::ZERO; LANES]; 2];
        lanes.as_flattened_mut()[..N].copy_from_slice(&values[..N]);
        Self([Vector::load(simd, &lanes[0]), Vector::load(simd, &lanes[1])])
    }

    #[inline(always)]
    pub fn widen<T: Stored<Real = F>>(simd: S, values: &[T; N]) -> Self {
        let mut lanes = [[F::ZERO; LANES]; 2];
        if N == OCTET {
            T::load(simd, &values.as_chunks().0[0]).store_slice(&mut lanes[0][..OCTET]);
        }
        for (lanes, values) in lanes.iter_mut().zip(values.as_chunks().0) {
            *lanes = T::load_lanes(simd, values);
        }
        Self([Vector::load(simd, &lanes[0]), Vector::load(simd, &lanes[1])])
    }

    #[inline(always)]
    pub fn store(self, target: &mut [F]) {
        let mut lanes = [[F::ZERO; LANES]; 2];
        self.0[0].store(&mut lanes[0]);
        self.0[1].store(&mut lanes[1]);
        target[..N].copy_from_slice(&lanes.as_flattened()[..N]);
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self([self.0[0] + other.0[0], self.0[1] + other.0[1]])
    }

    /// `self + weight * other`.
    #[inline(always)]
    pub fn plus_scaled(mut self, simd: S, weight: F, other: Self) -> Self {
        for nth in 0..Self::VECTORS {
            self.0[nth] = other.0[nth].mul_add(Vector::splat(simd, weight), self.0[nth]);
        }
        self
    }

    /// Eight numbers that add up to the dot product.
    #[inline(always)]
    pub fn partial_dot(self, simd: S, other: Self) -> Octet<F, S> {
        let (mut products, mut lanes) = (self.0[0] * other.0[0], [F::ZERO; LANES]);
        if Self::VECTORS == 2 {
            products = self.0[1].mul_add(other.0[1], products);
        }
        products.store(&mut lanes);
        let halves = lanes.as_chunks().0;
        if N == OCTET { load(simd, &halves[0]) } else { load(simd, &halves[0]) + load(simd, &halves[1]) }
    }
}

/// The weighted sum of some samples' corners. `pixel` gives the run of a corner and a sample.
#[inline(always)]
pub(super) fn sum<'a, S: Simd, T: Stored, const N: usize>(
    simd: S,
    weights: [&[T::Real]; 4],
    pixel: impl Fn(usize, usize) -> &'a [T; N],
) -> Run<S, T::Real, N> {
    // Upper and lower corners have sums of their own, so that additions do not wait for each other.
    let mut sums = [Run::zero(simd); 2];
    #[expect(clippy::needless_range_loop, reason = "it indexes the list of each corner")]
    for sample in 0..weights[0].len() {
        for corner in 0..4 {
            let pixel = Run::widen(simd, pixel(corner, sample));
            sums[corner / 2] = sums[corner / 2].plus_scaled(simd, weights[corner][sample], pixel);
        }
    }
    sums[0].plus(sums[1])
}
