//! What forward and backward share: placing samples on their levels.

use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::Plan;
use crate::cpu::bilinear::{Eight, OCTET, Unbordered, load};
use crate::real::Real;
use crate::{Result, memory};

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`, which is a float.
macro_rules! with_storage {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dtype::with_element!(@arms $dtype, $T, $body, F16 half::f16, BF16 half::bf16, F32 f32; _ f64)
    };
}
pub(super) use with_storage;

/// Calls `$body` for runs of `$N` octets, from `$first` on, that make up `$octets`. A run's sums fit in registers.
macro_rules! for_each_run {
    ($octets:expr, |$first:ident, $N:ident| $body:expr) => {{
        let (mut $first, octets) = (0, $octets);
        $crate::ops::ms_deform_attn::sampler::for_each_run!(@widths $first, octets, $N, $body, 4, 2, 1);
    }};
    (@widths $first:ident, $octets:ident, $N:ident, $body:expr, $($width:literal),*) => {$(
        for _ in 0..($octets - $first) / $width {
            const $N: usize = $width;
            $body;
            $first += $width;
        }
    )*};
}
pub(super) use for_each_run;

/// Samples that are placed at once. They take 6 KB, which leaves L1 to the pixels.
pub(super) const PASS_SAMPLES: usize = 128;

/// The level of each point of a row. The list repeats, so that a vector can run on into the next row.
pub(super) struct Sampler<F> {
    pub points: usize,
    heights: Vec<F>,
    widths: Vec<F>,
    starts: Vec<i32>,
}

impl<F: Real> Sampler<F> {
    pub fn new(plan: &Plan) -> Result<Self> {
        let len = plan.points + OCTET;
        let (mut heights, mut widths, mut starts) =
            (memory::with_capacity(len)?, memory::with_capacity(len)?, memory::with_capacity(len)?);
        let mut start = 0;
        for (&[height, width], &count) in plan.shapes.iter().zip(&plan.level_points) {
            heights.extend(std::iter::repeat_n(F::from_usize(height), count));
            widths.extend(std::iter::repeat_n(F::from_usize(width), count));
            starts.extend(std::iter::repeat_n(start as i32, count));
            start += height * width;
        }
        for earlier in (0..OCTET).filter(|_| plan.points > 0) {
            heights.push(heights[earlier]);
            widths.push(widths[earlier]);
            starts.push(starts[earlier]);
        }
        Ok(Self { points: plan.points, heights, widths, starts })
    }

    /// Places whole rows of points. `locations` has an x and a y for each of `weights`.
    #[inline(always)]
    pub fn place<S: Simd>(
        &self,
        simd: S,
        [locations, weights]: [&[F]; 2],
        for_gradient: bool,
        placed: &mut [Unbordered<F>],
    ) {
        let ((pairs, last_pairs), (factors, last_factors)) = (locations.as_chunks(), weights.as_chunks());
        let mut padded = ([F::ZERO; 2 * OCTET], [F::ZERO; OCTET]);
        if !last_factors.is_empty() {
            padded.0[..last_pairs.len()].copy_from_slice(last_pairs);
            padded.1[..last_factors.len()].copy_from_slice(last_factors);
        }
        let (mut point, step) = (0, OCTET % self.points.max(1));
        for (nth, placed) in placed[..weights.len().div_ceil(OCTET)].iter_mut().enumerate() {
            let pairs: &[Eight<F>] = pairs.get(nth).unwrap_or(&padded.0).as_chunks().0;
            let (x, y) = load(simd, &pairs[0]).deinterleave(load(simd, &pairs[1]));
            let height: F::Octet<S> = SimdBase::from_slice(simd, &self.heights[point..][..OCTET]);
            let width: F::Octet<S> = SimdBase::from_slice(simd, &self.widths[point..][..OCTET]);
            let position =
                [y * height - F::HALF, x * width - F::HALF, load(simd, factors.get(nth).unwrap_or(&padded.1))];
            let start = i32x8::from_slice(simd, &self.starts[point..][..OCTET]);
            *placed = Unbordered::new(simd, [height, width], position, start, for_gradient);
            point += step;
            point -= if point >= self.points { self.points } else { 0 };
        }
    }

    /// Pixels per unit of y and of x, for each point of a row.
    pub fn sizes(&self) -> impl Iterator<Item = (F, F)> {
        self.heights.iter().copied().zip(self.widths.iter().copied()).take(self.points)
    }
}
