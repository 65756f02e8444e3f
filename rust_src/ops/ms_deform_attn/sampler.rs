//! What forward and backward share: placing samples on their levels.

use std::ops::Range;

use fearless_simd::i32x8;
use fearless_simd::prelude::*;

use super::rows::Rows;
use super::{MsDeformAttnInputs, Plan};
use crate::cpu::bilinear::{Bordered, Eight, OCTET, Octet, Samples, load};
use crate::memory::Scratch;
use crate::real::Real;
use crate::{Result, View};

/// Samples that are placed at once. They take 4 KB, which leaves L1 to the pixels.
const PASS_SAMPLES: usize = 64;

/// The samples that some queries of an image have in some heads and on some levels.
#[derive(Clone)]
pub(super) struct Block {
    pub image: usize,
    pub queries: Range<usize>,
    pub heads: Range<usize>,
    pub levels: Range<usize>,
}

impl Block {
    /// Its part of a tensor that is `[B, Q, heads, ...]`, with all levels.
    pub fn of<'a>(&self, view: View<'a>) -> View<'a> {
        view.select(0, self.image).narrow(0, self.queries.clone()).narrow(1, self.heads.clone())
    }
}

/// Places the samples of a block, a pass of a few queries at a time. With `BORDERED`, each level is held as
/// [`Bordered`] says, and there are only two lists of pixels: the elements at which the upper and lower pairs start.
pub(super) struct Sampler<'a, F, const BORDERED: bool = false> {
    locations: Rows<'a, F>,
    factors: Rows<'a, F>,
    queries: usize,
    /// Of one query, in all of the block's heads.
    pub query_samples: usize,
    pub pass_queries: usize,
    /// The height and width of the level of each of a query's samples, and its first pixel among the block's levels.
    sizes: Scratch<[Eight<F>; 2]>,
    starts: Scratch<Eight<i32>>,
    /// A list for each corner, `pitch` apart. A pixel off the map is `u32::MAX`.
    pixels: Scratch<u32>,
    weights: Scratch<F>,
    pitch: usize,
    placed: usize,
    depth: usize,
}

impl<'a, F: Real, const BORDERED: bool> Sampler<'a, F, BORDERED> {
    pub fn new(plan: &Plan, inputs: &MsDeformAttnInputs<'a>, block: &Block) -> Result<Self> {
        let points = plan.points_of(block.levels.clone());
        let has_level_axis = inputs.attention_weights.shape().len() == 5;
        let part = if has_level_axis { block.levels.clone() } else { points.clone() };
        let read = |view| Rows::new(block.of(view).narrow(2, part.clone()));
        let (queries, query_samples) = (block.queries.len(), block.heads.len() * points.len());

        let octets = query_samples.div_ceil(OCTET);
        let (mut sizes, mut starts) =
            (Scratch::<[Eight<F>; 2]>::zeroed(&[octets])?, Scratch::<Eight<i32>>::zeroed(&[octets])?);
        let mut sample = 0;
        for _ in block.heads.clone() {
            let mut start = 0;
            for level in block.levels.clone() {
                let [height, width] = plan.shapes[level];
                for _ in 0..plan.level_points[level] {
                    let ([heights, widths], lane) = (&mut sizes[sample / OCTET], sample % OCTET);
                    (heights[lane], widths[lane]) = (F::from_usize(height), F::from_usize(width));
                    starts[sample / OCTET][lane] = start as i32;
                    sample += 1;
                }
                start += if BORDERED { Bordered { height, width }.len() } else { height * width };
            }
        }
        let pass_queries = PASS_SAMPLES.div_ceil(query_samples.max(1)).min(queries);
        let pitch = (pass_queries * query_samples).next_multiple_of(OCTET) + OCTET;
        let (pixels, weights) = (Scratch::new(&[4, pitch])?, Scratch::new(&[4, pitch])?);
        let (locations, factors) = (read(inputs.sampling_locations)?, read(inputs.attention_weights)?);
        Ok(Self {
            locations,
            factors,
            queries,
            query_samples,
            pass_queries,
            sizes,
            starts,
            pixels,
            weights,
            pitch,
            placed: 0,
            depth: plan.depth(),
        })
    }

    /// The queries of each pass, counted from the block's first.
    pub fn passes(&self) -> impl Iterator<Item = Range<usize>> + use<F, BORDERED> {
        let (queries, step) = (self.queries, self.pass_queries);
        (0..queries).step_by(step).map(move |first| first..queries.min(first + step))
    }

    /// For each octet of a query's samples, the pixels per unit of y and of x.
    #[inline(always)]
    pub fn sizes(&self) -> &[[Eight<F>; 2]] {
        &self.sizes
    }

    /// For each corner, the pixels of the pass's samples.
    #[inline(always)]
    pub fn pixels(&self) -> [&[u32]; 4] {
        self.lists(&self.pixels)
    }

    #[inline(always)]
    pub fn weights(&self) -> [&[F]; 4] {
        self.lists(&self.weights)
    }

    #[inline(always)]
    fn lists<'b, T>(&self, all: &'b [T]) -> [&'b [T]; 4] {
        let (pitch, len) = (self.pitch, self.placed);
        [&all[..len], &all[pitch..][..len], &all[2 * pitch..][..len], &all[3 * pitch..][..len]]
    }

    /// Places a pass. For the gradients of positions, `kept` gets each query's octets of samples in place of weights.
    #[inline(always)]
    pub fn place<S: Simd>(
        &mut self,
        simd: S,
        queries: Range<usize>,
        for_gradient: bool,
        mut kept: Option<&mut [Samples<F>]>,
    ) {
        let (sizes, starts, pitch) = (&self.sizes[..], &self.starts[..], self.pitch);
        let (all_pixels, all_weights): (&mut [i32], _) =
            (bytemuck::cast_slice_mut(&mut self.pixels), &mut self.weights[..]);
        self.placed = queries.len() * self.query_samples;
        for (row, query) in queries.enumerate() {
            let (locations, factors) = (self.locations.starting_at(query), self.factors.starting_at(query));
            // The last octet may run on past the query's samples. The next query overwrites what that gives.
            for (nth, ([height, width], start)) in sizes.iter().zip(starts).enumerate() {
                let (first, size) = (nth * OCTET, [load(simd, height), load(simd, width)]);
                let (x, y) =
                    octet_at(simd, locations, 2 * first).deinterleave(octet_at(simd, locations, 2 * first + OCTET));
                let position = [y * size[0] - F::HALF, x * size[1] - F::HALF, octet_at(simd, factors, first)];
                let (samples, lower_right) = Samples::weigh(simd, size, position, -F::ONE, for_gradient);
                let start = i32x8::from_slice(simd, start);
                let lists: &[_] = if BORDERED {
                    &pair_starts::<S, F>(simd, size[1], lower_right, start, self.depth)
                } else {
                    &corner_pixels::<S, F>(simd, size, lower_right, start)
                };
                let at = row * self.query_samples + first;
                for (list, pixels) in lists.iter().enumerate() {
                    pixels.store_slice(&mut all_pixels[list * pitch + at..][..OCTET]);
                }
                if let Some(kept) = &mut kept {
                    kept[row * sizes.len() + nth] = samples;
                } else {
                    for (corner, weights) in samples.weights.iter().enumerate() {
                        all_weights[corner * pitch + at..][..OCTET].copy_from_slice(weights);
                    }
                }
            }
        }
    }
}

/// With zeros after the end of `values`.
#[inline(always)]
fn octet_at<S: Simd, F: Real>(simd: S, values: &[F], first: usize) -> Octet<F, S> {
    #[cold]
    fn last<F: Real>(values: &[F], first: usize) -> Eight<F> {
        std::array::from_fn(|lane| values.get(first + lane).copied().unwrap_or(F::ZERO))
    }
    match values.get(first..first + OCTET) {
        Some(values) => SimdBase::from_slice(simd, values),
        None => load(simd, &last(values, first)),
    }
}

/// -1 for a corner that is off its map, which is held row by row from the pixel `start` on.
#[inline(always)]
fn corner_pixels<S: Simd, F: Real>(
    simd: S,
    size: [Octet<F, S>; 2],
    [row, column]: [i32x8<S>; 2],
    start: i32x8<S>,
) -> [i32x8<S>; 4] {
    let (height, width) = (F::truncate::<S>(size[0]), F::truncate::<S>(size[1]));
    let rows = [row.simd_gt(0), row.simd_ge(0) & row.simd_lt(height)];
    let columns = [column.simd_gt(0), column.simd_lt(width)];
    let last = start + row * width + column;
    let mut pixels = [last - width - 1, last - width, last - 1, last];
    for corner in 0..4 {
        pixels[corner] = (rows[corner / 2] & columns[corner % 2]).select(pixels[corner], i32x8::splat(simd, -1));
    }
    pixels
}

/// A sample that is outside has the row -1, so both of its rows are the top of the border.
#[inline(always)]
fn pair_starts<S: Simd, F: Real>(
    simd: S,
    width: Octet<F, S>,
    [row, column]: [i32x8<S>; 2],
    start: i32x8<S>,
    depth: usize,
) -> [i32x8<S>; 2] {
    let pitch = F::truncate::<S>(width) + 1;
    let upper = row * pitch + column;
    let (upper, lower) = (start + upper.max(i32x8::splat(simd, 0)), start + upper + pitch);
    [upper * depth as i32, lower * depth as i32]
}
