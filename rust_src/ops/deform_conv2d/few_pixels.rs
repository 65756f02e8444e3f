//! Deformable convolution with so few output pixels that rearranging the weights would cost more than using them.
//!
//! The columns are rearranged instead: each pixel's samples go in the order in which a filter's weights lie. The
//! products then read each weight once, in place.

use std::ops::Range;

use fearless_simd::Simd;

use super::columns::{Maps, PITCH, Sampler};
use super::tiling::{Slabs, Tiling};
use super::{DeformConv2dInputs, Plan};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::real::{Real, V};
use crate::tensor::Tiles;
use crate::vector::{LANES, Vector};
use crate::{Result, View, ViewMut};

/// The matrix kernel takes about as long over this many pixels as over packing the weights.
const MOST_PIXELS: usize = 32;
/// Filters in a task. If they must be converted, they fit L2.
const TASK_FILTERS: usize = 16;
/// Filters whose products share each load of a column.
const TOGETHER: usize = 4;

fn pixels(plan: &Plan) -> usize {
    plan.images * plan.output[0] * plan.output[1]
}

/// Whether this is the cheaper way. If so, all pixels make one tile.
pub(super) fn suits(plan: &Plan) -> bool {
    let pixels = pixels(plan);
    (1..=MOST_PIXELS).contains(&pixels) && 4 * pixels <= plan.filters / plan.groups && Tiling::new(plan).len() == 1
}

/// Samples or their gradients, as `[group][pixel][weight of a filter]`.
pub(super) struct Columns<'a, F> {
    plan: &'a Plan,
    data: Scratch<F>,
    /// The weights of one filter.
    len: usize,
    channels_are_adjacent: bool,
}

impl<'a, F: Real> Columns<'a, F> {
    fn zeroed(plan: &'a Plan, weight: View) -> Result<Self> {
        let len = plan.channels / plan.groups * plan.taps();
        let data = Scratch::zeroed(&[plan.groups, pixels(plan), len])?;
        Ok(Self { plan, data, len, channels_are_adjacent: weight.layout().strides()[1] == 1 })
    }

    fn sampled(plan: &'a Plan, inputs: &DeformConv2dInputs) -> Result<Self> {
        let (mut columns, slabs, tiling) = (Self::zeroed(plan, inputs.weight)?, Slabs::new(plan), Tiling::new(plan));
        let (maps, tile) = (Maps::<F>::new(plan, &slabs, inputs.input)?, tiling.tile(0));
        let mut sampler = Sampler::new(plan, inputs, &tiling, false)?;
        let mut pass = Scratch::<F>::new(&[tiling.capacity(), PITCH])?;
        for slab in 0..slabs.count {
            sampler.aim(&tile, slab / slabs.per_offset_group)?;
            for taps in slabs.tap_runs(plan.taps()) {
                sampler.gather(maps.of(slab, &tile), slabs.depth, taps.clone(), slabs.depth, &mut pass);
                let (start, shape, strides) = columns.part(slabs.channels(slab), taps);
                let source = View::with_strides(&pass, &shape, &[PITCH, slabs.depth, 1])?;
                copy(source, ViewMut::with_strides(&mut columns.data[start..], &shape, &strides)?);
            }
        }
        Ok(columns)
    }

    /// The gradient of every sample, given that of the output.
    pub fn gradient(plan: &'a Plan, weight: View, grad_output: View) -> Result<Self> {
        let mut columns = Self::zeroed(plan, weight)?;
        let (len, group_filters, order) = (columns.len, plan.filters / plan.groups, columns.weight_order());
        let (grads, cycles) = (RowMajor::<F>::of(grad_output.permute([0, 2, 3, 1]))?, columns.cycles());
        executor::for_each(columns.data.chunks_exact_mut(pixels(plan) * len).enumerate(), cycles, |(group, sums)| {
            for filters in pieces(group * group_filters..(group + 1) * group_filters) {
                let weights = RowMajor::<F>::of(weight.narrow(0, filters.clone()).permute(order))?;
                dispatch!(simd => for (sums, grads) in sums.chunks_exact_mut(len).zip(grads.chunks_exact(plan.filters)) {
                    add_weighted_rows(simd, &grads[filters.clone()], &weights, sums);
                });
            }
            Ok(())
        })?;
        Ok(columns)
    }

    /// Writes these `taps` of a slab's `channels` to `pass`, as [`Sampler::gather`] would with a step of `depth`.
    pub fn copy_to(&self, channels: Range<usize>, taps: Range<usize>, depth: usize, pass: &mut [F]) -> Result<()> {
        if channels.len() < depth {
            pass.fill(F::ZERO);
        }
        let (start, shape, strides) = self.part(channels, taps);
        let source = View::with_strides(&self.data[start..], &shape, &strides)?;
        copy(source, ViewMut::with_strides(pass, &shape, &[PITCH, depth, 1])?);
        Ok(())
    }

    /// The start, shape and strides of `[pixel, tap, channel]`, for channels of one group.
    fn part(&self, channels: Range<usize>, taps: Range<usize>) -> (usize, [usize; 3], [usize; 3]) {
        let (per_group, pixels) = (self.plan.channels / self.plan.groups, pixels(self.plan));
        let [by_tap, by_channel] = if self.channels_are_adjacent { [per_group, 1] } else { [1, self.plan.taps()] };
        let start = channels.start / per_group * pixels * self.len + channels.start % per_group * by_channel;
        (start + taps.start * by_tap, [pixels, taps.len(), channels.len()], [self.len, by_tap, by_channel])
    }

    /// The axes of the weight, in the order that the columns follow.
    fn weight_order(&self) -> [usize; 4] {
        if self.channels_are_adjacent { [0, 2, 3, 1] } else { [0, 1, 2, 3] }
    }

    fn cycles(&self) -> usize {
        self.plan.filters * self.len * (pixels(self.plan) + 4) / 8
    }

    /// Runs `task` on the columns of a group and some of its filters, with their part of `target`, which has filters first.
    fn for_each_task(
        &self,
        target: ViewMut,
        task: impl Fn(&[F], Range<usize>, ViewMut) -> Result<()> + Sync,
    ) -> Result<()> {
        let (groups, group_filters) = (self.plan.groups, self.plan.filters / self.plan.groups);
        let tiles = Tiles::new(target.split(0, groups, group_filters), [1, TASK_FILTERS])?;
        let per_group = group_filters.div_ceil(TASK_FILTERS);
        executor::for_each(0..groups * per_group, self.cycles(), |nth| {
            let (group, len) = (nth / per_group, pixels(self.plan) * self.len);
            let target = tiles.claim([group, nth % per_group]).select(0, 0);
            let first = group * group_filters + nth % per_group * TASK_FILTERS;
            task(&self.data[group * len..][..len], first..first + target.shape()[0], target)
        })
    }
}

fn pieces(filters: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    filters.clone().step_by(TASK_FILTERS).map(move |first| first..filters.end.min(first + TASK_FILTERS))
}

pub(super) fn forward<F: Real>(plan: &Plan, inputs: &DeformConv2dInputs, output: ViewMut) -> Result<()> {
    let (all, bias) = (Columns::<F>::sampled(plan, inputs)?, inputs.bias.map(RowMajor::<F>::of).transpose()?);
    all.for_each_task(output.swap_axes(0, 1), |columns, filters, target| {
        let weights = RowMajor::<F>::of(inputs.weight.narrow(0, filters.clone()).permute(all.weight_order()))?;
        let mut sums = [[F::ZERO; MOST_PIXELS]; TASK_FILTERS];
        dispatch!(simd => for first in (0..filters.len()).step_by(TOGETHER) {
            // Past the last filter, that one is used again.
            let rows = std::array::from_fn(|nth| &weights[(first + nth).min(filters.len() - 1) * all.len..][..all.len]);
            for (pixel, column) in columns.chunks_exact(all.len).enumerate() {
                for (nth, product) in dot_products(simd, rows, column).into_iter().enumerate() {
                    sums[first + nth][pixel] = product;
                }
            }
        });
        for (sums, &bias) in sums.iter_mut().zip(bias.as_ref().map_or(&[][..], |bias| &bias[filters])) {
            sums.iter_mut().for_each(|sum| *sum += bias);
        }
        let strides = [MOST_PIXELS, plan.output[0] * plan.output[1], plan.output[1], 1];
        copy(View::with_strides(sums.as_flattened(), target.shape(), &strides)?, target);
        Ok(())
    })
}

pub(super) fn weight_gradient<F: Real>(
    plan: &Plan,
    inputs: &DeformConv2dInputs,
    grad_output: View,
    grad_weight: ViewMut,
) -> Result<()> {
    let (all, grads) = (Columns::<F>::sampled(plan, inputs)?, RowMajor::<F>::of(grad_output.swap_axes(0, 1))?);
    all.for_each_task(grad_weight.permute(all.weight_order()), |columns, filters, target| {
        let mut sums = Scratch::<F>::zeroed(&[filters.len(), all.len])?;
        let grads = grads.chunks_exact(pixels(plan)).skip(filters.start);
        dispatch!(simd => for (sums, grads) in sums.chunks_exact_mut(all.len).zip(grads) {
            add_weighted_rows(simd, grads, columns, sums);
        });
        copy(View::new(&sums, target.shape())?, target);
        Ok(())
    })
}

/// Each of `rows` is as long as `column`.
#[inline(always)]
fn dot_products<S: Simd, F: Real>(simd: S, rows: [&[F]; TOGETHER], column: &[F]) -> [F; TOGETHER] {
    let (vectors, tail) = column.as_chunks::<LANES>();
    let mut sums = [V::<F, S>::splat(simd, F::ZERO); TOGETHER];
    for (nth, values) in vectors.iter().enumerate() {
        let values = V::<F, S>::load(simd, values);
        for row in 0..TOGETHER {
            sums[row] = values.mul_add(Vector::load(simd, &rows[row].as_chunks().0[nth]), sums[row]);
        }
    }
    let mut products = [F::ZERO; TOGETHER];
    for row in 0..TOGETHER {
        let mut lanes = [F::ZERO; LANES];
        sums[row].store(&mut lanes);
        for (lane, (&weight, &value)) in lanes.iter_mut().zip(rows[row][vectors.len() * LANES..].iter().zip(tail)) {
            *lane += weight * value;
        }
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
        }
        products[row] = lanes[0];
    }
    products
}

/// Adds to `sums` each row of `rows`, which are as long as it, times its entry in `factors`.
#[inline(always)]
fn add_weighted_rows<S: Simd, F: Real>(simd: S, factors: &[F], rows: &[F], sums: &mut [F]) {
    let len = sums.len();
    let (vectors, tail) = sums.as_chunks_mut::<LANES>();
    for (nth, target) in vectors.iter_mut().enumerate() {
        // These are summed on their own first, which keeps rounding errors small.
        let mut sum = V::<F, S>::splat(simd, F::ZERO);
        for (&factor, row) in factors.iter().zip(rows.chunks_exact(len)) {
            sum = V::<F, S>::load(simd, &row.as_chunks().0[nth]).mul_add(Vector::splat(simd, factor), sum);
        }
        (sum + Vector::load(simd, target)).store(target);
    }
    for (at, target) in (len - tail.len()..).zip(tail) {
        *target +=
            factors.iter().zip(rows.chunks_exact(len)).fold(F::ZERO, |sum, (&factor, row)| sum + factor * row[at]);
    }
}
