//! Bilinear sampling at arbitrary positions, with zeros outside the map: what the deformable operators share.
//!
//! A map is held pixel by pixel, inside a border of zeros. Then a sample needs one index and no bounds logic, and one
//! that is outside just points at the border. Positions are handled eight at a time, and channels eight at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::copy::copy;
use crate::real::{Real, V};
use crate::vector::{LANES, Vector};
use crate::{Element, Result, View, ViewMut};

/// Up to here, float32 holds every whole position.
pub(crate) const LARGEST_FLOAT32_SIDE: usize = 1 << 23;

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

    pub fn len(self) -> usize {
        (self.height + 2).saturating_mul(self.pitch()).saturating_add(2)
    }

    /// Fills `part` of a map from `source`, which is `[channel, row, column]`, and pads its pixels to `depth` with zeros.
    /// The part starts at row `first` of the bordered map, and is whole rows unless it is the last.
    pub fn fill<T: Element>(self, source: View, part: &mut [T], first: usize, depth: usize) -> Result<()> {
        let (channels, row_len) = (source.shape()[0], self.pitch() * depth);
        for (row, values) in (first..).zip(part.chunks_mut(row_len)) {
            let has_pixels = (1..=self.height).contains(&row) && channels == depth;
            let zeros = if has_pixels { depth } else { values.len() };
            bytemuck::fill_zeroes(&mut values[..zeros]);
        }
        let rows = first.max(1) - 1..(first + part.len() / row_len).saturating_sub(1).min(self.height);
        if rows.start < rows.end {
            let (start, shape) = ((rows.start + 1 - first) * row_len + depth, [channels, rows.len(), self.width]);
            copy(source.narrow(1, rows), ViewMut::with_strides(&mut part[start..], &shape, &[1, row_len, depth])?);
        }
        Ok(())
    }

    /// The pixels from the first of these real `rows` up to the first of the next row.
    pub fn pixels_of(self, rows: Range<usize>) -> Range<usize> {
        (rows.start + 1) * self.pitch() + 1..(rows.end + 1) * self.pitch() + 1
    }

    /// Copies `pixels`, as [`Self::pixels_of`] gives them, to `target`, which is `[channel, row, column]`.
    pub fn drain<F: Real>(self, pixels: &[F], depth: usize, target: ViewMut) -> Result<()> {
        copy(View::with_strides(pixels, target.shape(), &[1, self.pitch() * depth, depth])?, target);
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
    pub fn weigh<S: Simd>(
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
        let depth = target.len();
        let (upper, lower) = neighbours(maps, self.corner[lane], pitch, depth);
        let pixels = [&upper[..depth], &upper[depth..], &lower[..depth], &lower[depth..]];
        for (at, target) in target.as_flattened_mut().as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let mut sum = V::<F, S>::splat(simd, F::ZERO);
            for (corner, (pixel, weights)) in pixels.iter().zip(&self.weights).enumerate() {
                let values = V::<F, S>::load(simd, &pixel.as_flattened().as_chunks().0[at]);
                let weight = Vector::splat(simd, weights[lane]);
                sum = if corner == 0 { values * weight } else { values.mul_add(weight, sum) };
            }
            sum.store(target);
        }
        if depth % 2 == 1 {
            let weights = self.weights_of(simd, lane);
            let mut sum = load(simd, &pixels[0][depth - 1]) * weights[0];
            for corner in 1..4 {
                sum = load(simd, &pixels[corner][depth - 1]).mul_add(weights[corner], sum);
            }
            sum.store_slice(&mut target[depth - 1]);
        }
    }

    /// The transpose of [`Self::gather`]: adds the gradient of one sample to that of the maps. `maps` may be a band of
    /// rows with a border of its own, which starts at the pixel `first` and has every sample that is inside.
    #[inline(always)]
    pub fn scatter<S: Simd>(
        &self,
        simd: S,
        lane: usize,
        grad: &[Eight<F>],
        (maps, first): (&mut [Eight<F>], usize),
        pitch: usize,
    ) {
        let (depth, weights) = (grad.len(), self.weights_of(simd, lane));
        let corner = (self.corner[lane] as u32 as usize - first).min(maps.len() / depth - pitch - 2);
        let both = &mut maps[corner * depth..][..(pitch + 2) * depth];
        for row in 0..2 {
            let pair = &mut both[row * pitch * depth..][..2 * depth];
            for column in 0..2 {
                for (at, grad) in grad.iter().enumerate() {
                    let target = &mut pair[column * depth + at];
                    load(simd, grad).mul_add(weights[2 * row + column], load(simd, target)).store_slice(target);
                }
            }
        }
    }

    /// Adds to `dots` the products of each sample's gradient with each of its four pixels. The gradients have `depth`
    /// octets, and are `step` octets apart.
    #[inline(always)]
    pub fn correlate<S: Simd>(
        &self,
        simd: S,
        (grads, step, depth): (&[Eight<F>], usize, usize),
        maps: &[Eight<F>],
        pitch: usize,
        dots: &mut [Eight<F>; 4],
    ) {
        let mut sums = [[splat(simd, F::ZERO); OCTET]; 4];
        for lane in 0..OCTET {
            let (upper, lower) = neighbours(maps, self.corner[lane], pitch, depth);
            for (at, grad) in grads[lane * step..][..depth].iter().enumerate() {
                let pixels = [&upper[at], &upper[depth + at], &lower[at], &lower[depth + at]];
                for corner in 0..4 {
                    sums[corner][lane] = load(simd, grad).mul_add(load(simd, pixels[corner]), sums[corner][lane]);
                }
            }
        }
        for corner in 0..4 {
            (sum_each::<S, F>(sums[corner]) + load(simd, &dots[corner])).store_slice(&mut dots[corner]);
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

/// The sum of each octet's lanes. Summing eight together takes a third of the work of summing each alone.
#[inline(always)]
pub(crate) fn sum_each<S: Simd, F: Real>(mut sums: [Octet<F, S>; OCTET]) -> Octet<F, S> {
    for count in [4, 2, 1] {
        for nth in 0..count {
            let (low, high) = sums[nth].interleave(sums[nth + count]);
            sums[nth] = low + high;
        }
    }
    sums[0]
}
