//! Bilinear sampling at arbitrary positions, with zeros outside the map: what the deformable operators share.
//!
//! A map is held pixel by pixel, inside a border of zeros. Then a sample needs one index and no bounds logic, and one
//! that is outside just points at the border. Positions are handled eight at a time, and channels eight at a time.
//! A map that is not worth copying is read where it lies: see [`Unbordered`].
#![allow(unsafe_code)]

mod unbordered;

use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::copy::copy;
use crate::real::Real;
use crate::{Result, View, ViewMut};
pub(crate) use unbordered::{ChannelRun, StridedPixels, Unbordered};

pub(crate) const OCTET: usize = 8;
pub(crate) type Eight<F> = [F; OCTET];
pub(crate) type Octet<F, S> = <F as Real>::Octet<S>;

#[inline(always)]
pub(crate) fn load<S: Simd, F: Real>(simd: S, values: &Eight<F>) -> Octet<F, S> {
    SimdBase::from_slice(simd, values)
}

#[inline(always)]
pub(crate) fn splat<S: Simd, F: Real>(simd: S, value: F) -> Octet<F, S> {
    SimdBase::splat(simd, value)
}

/// The layout of one bordered map, in pixels. One column of zeros serves both ends of a row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bordered {
    pub height: usize,
    pub width: usize,
}

impl Bordered {
    #[inline(always)]
    pub fn pitch(self) -> usize {
        self.width + 1
    }

    /// A pixel whose neighbours to the right and below are all border.
    #[inline(always)]
    fn nowhere(self) -> usize {
        (self.height + 1) * self.pitch()
    }

    pub fn len(self) -> usize {
        (self.height + 2).saturating_mul(self.pitch()).saturating_add(2)
    }

    /// The shape and strides, from the first real pixel, of `channels` channels in pixels of `depth`.
    fn interior(self, channels: usize, depth: usize) -> (usize, [usize; 3], [usize; 3]) {
        ((self.pitch() + 1) * depth, [channels, self.height, self.width], [1, self.pitch() * depth, depth])
    }

    /// Fills `map` from `source`, which is `[channel, row, column]`, and pads its pixels to `depth` with zeros.
    pub fn fill<F: Real>(self, source: View, map: &mut [F], depth: usize) -> Result<()> {
        let (start, shape, strides) = self.interior(source.shape()[0], depth);
        if shape[0] < depth {
            map.fill(F::ZERO);
        } else {
            map[..start].fill(F::ZERO);
            (2..=self.height).for_each(|row| map[row * strides[1]..][..depth].fill(F::ZERO));
            map[self.nowhere() * depth..].fill(F::ZERO);
        }
        copy(source, ViewMut::with_strides(&mut map[start..], &shape, &strides)?);
        Ok(())
    }

    /// The opposite of [`Self::fill`].
    pub fn drain<F: Real>(self, map: &[F], depth: usize, target: ViewMut) -> Result<()> {
        let (start, shape, strides) = self.interior(target.shape()[0], depth);
        copy(View::with_strides(&map[start..], &shape, &strides)?, target);
        Ok(())
    }
}

/// Eight samples.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Samples<F> {
    /// The pixel above and to the left of each.
    pub corner: Eight<i32>,
    /// The scaled weights of that pixel, the one to its right, and the two below.
    pub weights: [Eight<F>; 4],
    /// How far below and to the right of that pixel each lies, and the scale of its weights.
    down: Eight<F>,
    right: Eight<F>,
    scale: Eight<F>,
}

// SAFETY: its fields are all arrays of numbers.
unsafe impl<F: Real> bytemuck::Zeroable for Samples<F> {}
// SAFETY: as above, and each is a multiple of 32 bytes long, so there is no padding.
unsafe impl<F: Real> bytemuck::Pod for Samples<F> {}

impl<F: Real> Samples<F> {
    /// Samples at rows `y` and columns `x` of maps that start at the pixels `origin`. A NaN position has NaN weights.
    ///
    /// At exactly -1 a sample is zero but has a slope, so it counts as inside only `for_gradient`.
    #[inline(always)]
    pub fn new<S: Simd>(
        simd: S,
        map: Bordered,
        position: [Octet<F, S>; 3],
        origin: &Eight<i32>,
        for_gradient: bool,
    ) -> Self {
        let size = [splat(simd, F::from_usize(map.height)), splat(simd, F::from_usize(map.width))];
        let (mut samples, [row, column]) =
            Self::weigh(simd, size, position, F::from_usize(map.height + 1), for_gradient);
        (row * map.pitch() as i32 + column + i32x8::from_slice(simd, origin)).store_slice(&mut samples.corner);
        samples
    }

    /// Everything but `corner`, and the row and column of each sample's lower right pixel. For a sample that is
    /// outside, they are `outside_row` and 0.
    #[inline(always)]
    fn weigh<S: Simd>(
        simd: S,
        [height, width]: [Octet<F, S>; 2],
        [y, x, scale]: [Octet<F, S>; 3],
        outside_row: F,
        for_gradient: bool,
    ) -> (Self, [i32x8<S>; 2]) {
        let lowest = if for_gradient { (-F::ONE).next_down() } else { -F::ONE };
        let (zero, one) = (splat(simd, F::ZERO), splat(simd, F::ONE));
        let inside = y.simd_gt(lowest) & x.simd_gt(lowest) & y.simd_lt(height) & x.simd_lt(width);
        let outside = (y.simd_eq(y) & x.simd_eq(x)).select(zero, splat(simd, F::NAN));
        let (top, left) = (y.floor(), x.floor());
        let (down, right) = (inside.select(y - top, outside), inside.select(x - left, outside));
        let row = F::truncate(inside.select(top + one, splat(simd, outside_row)));
        let column = F::truncate(inside.select(left + one, zero));

        let mut samples: Self = bytemuck::Zeroable::zeroed();
        let (upper, lower) = ((one - down) * scale, down * scale);
        (upper * (one - right)).store_slice(&mut samples.weights[0]);
        (upper * right).store_slice(&mut samples.weights[1]);
        (lower * (one - right)).store_slice(&mut samples.weights[2]);
        (lower * right).store_slice(&mut samples.weights[3]);
        down.store_slice(&mut samples.down);
        right.store_slice(&mut samples.right);
        scale.store_slice(&mut samples.scale);
        (samples, [row, column])
    }

    #[inline(always)]
    fn weights_of<S: Simd>(&self, simd: S, lane: usize) -> [Octet<F, S>; 4] {
        let [a, b, c, d] = &self.weights;
        [splat(simd, a[lane]), splat(simd, b[lane]), splat(simd, c[lane]), splat(simd, d[lane])]
    }

    /// Writes one sample's channels. `maps` has `target.len()` octets a pixel and `pitch` pixels a row.
    #[inline(always)]
    pub fn gather<S: Simd>(&self, simd: S, lane: usize, maps: &[Eight<F>], pitch: usize, target: &mut [Eight<F>]) {
        let (depth, weights) = (target.len(), self.weights_of(simd, lane));
        let (upper, lower) = neighbours(maps, self.corner[lane], pitch, depth);
        for (at, target) in target.iter_mut().enumerate() {
            let left = load(simd, &upper[at]).mul_add(weights[0], load(simd, &lower[at]) * weights[2]);
            let right = load(simd, &upper[depth + at]).mul_add(weights[1], load(simd, &lower[depth + at]) * weights[3]);
            (left + right).store_slice(target);
        }
    }

    /// The transpose of [`Self::gather`]: adds the gradient of one sample to that of the maps.
    #[inline(always)]
    pub fn scatter<S: Simd>(&self, simd: S, lane: usize, grad: &[Eight<F>], maps: &mut [Eight<F>], pitch: usize) {
        let (depth, weights) = (grad.len(), self.weights_of(simd, lane));
        for row in 0..2 {
            let pair = &mut maps[(self.corner[lane] as u32 as usize + row * pitch) * depth..][..2 * depth];
            for column in 0..2 {
                for (at, grad) in grad.iter().enumerate() {
                    let target = &mut pair[column * depth + at];
                    load(simd, grad).mul_add(weights[2 * row + column], load(simd, target)).store_slice(target);
                }
            }
        }
    }

    /// Adds to `dots` the products of one sample's gradient with each of its four pixels.
    #[inline(always)]
    pub fn correlate<S: Simd>(
        &self,
        simd: S,
        lane: usize,
        grad: &[Eight<F>],
        maps: &[Eight<F>],
        pitch: usize,
        dots: &mut [Eight<F>; 4],
    ) {
        let depth = grad.len();
        let (upper, lower) = neighbours(maps, self.corner[lane], pitch, depth);
        let mut sums = [splat(simd, F::ZERO); 4];
        for (at, grad) in grad.iter().enumerate() {
            let pixels = [&upper[at], &upper[depth + at], &lower[at], &lower[depth + at]];
            for corner in 0..4 {
                sums[corner] = load(simd, grad).mul_add(load(simd, pixels[corner]), sums[corner]);
            }
        }
        for corner in 0..4 {
            dots[corner][lane] += sums[corner].reduce_sum();
        }
    }

    /// The gradients of row, column and scale, from what [`Self::correlate`] has summed over all channels.
    #[inline(always)]
    pub fn position_gradients<S: Simd>(&self, simd: S, dots: &[Eight<F>; 4]) -> [Octet<F, S>; 3] {
        let [a, b, c, d] = [load(simd, &dots[0]), load(simd, &dots[1]), load(simd, &dots[2]), load(simd, &dots[3])];
        let (down, right, scale) = (load(simd, &self.down), load(simd, &self.right), load(simd, &self.scale));
        let (up, left) = (splat(simd, F::ONE) - down, splat(simd, F::ONE) - right);
        let (upper, lower) = (a * left + b * right, c * left + d * right);
        [(lower - upper) * scale, ((b - a) * up + (d - c) * down) * scale, upper * up + lower * down]
    }
}

/// The pixel at `corner` with the next one, and the two below them.
#[inline(always)]
fn neighbours<T>(maps: &[T], corner: i32, pitch: usize, depth: usize) -> (&[T], &[T]) {
    let both = &maps[corner as u32 as usize * depth..][..(pitch + 2) * depth];
    (&both[..2 * depth], &both[pitch * depth..][..2 * depth])
}
