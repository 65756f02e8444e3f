//! The backward pass on the CPU.
//!
//! A task takes a bundle of slabs over a share of the tiles. For each tile it multiplies the output's gradient by the
//! weights, which gives the columns' gradient; spreads that to the input, offsets and mask; then samples the columns
//! again, for the weights' gradient. It sums into memory of its own. A second round adds those sums up in a fixed
//! order, so there are no atomics, and the number of threads has no say.

mod totals;

use std::ops::Range;

use fearless_simd::prelude::*;

use super::columns::{Maps, PITCH, Sampler};
use super::few_pixels::{self, Columns};
use super::tiling::{Slabs, Tile, Tiling};
use super::{DeformConv2dGradients, DeformConv2dInputs, Plan};
use crate::cpu::bilinear::{Eight, OCTET, load};
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::cpu::gemm::{self, Factor, Product};
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::real::Real;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};

/// Tiles are shared out until there are this many tasks. Splitting an image costs a second sum of its gradient, so
/// that is done only to reach half as many.
const ENOUGH_TASKS: usize = 16;

/// One task's sums. Those that nobody wants are empty.
struct Sums<F> {
    /// `[slab][image][bordered map]`, for the images of its tiles.
    input: Scratch<F>,
    /// `[slab][tap][padded channel][padded filter]`.
    weight: Scratch<F>,
    /// `[tile][tap][row, column, mask][pixel]`.
    positions: Scratch<F>,
}

struct Backward<'a, F> {
    plan: &'a Plan,
    inputs: &'a DeformConv2dInputs<'a>,
    grad_output: View<'a>,
    slabs: Slabs,
    tiling: Tiling,
    /// Runs of slabs within one offset group.
    bundles: Vec<Range<usize>>,
    /// Runs of tiles.
    shares: Vec<Range<usize>>,
    maps: Option<Maps<F>>,
    /// With few pixels, the gradient of all columns is worked out beforehand.
    grad_columns: Option<Columns<'a, F>>,
    wants_input: bool,
    wants_weight: bool,
    wants_positions: bool,
    /// A row of `Sums::weight`.
    filter_pitch: usize,
}

pub(super) fn run<F: Real>(
    plan: &Plan,
    inputs: &DeformConv2dInputs,
    grad_output: View,
    gradients: DeformConv2dGradients,
) -> Result<()> {
    let DeformConv2dGradients { input, offset, mut weight, bias, mask } = gradients;
    let (slabs, tiling) = (Slabs::new(plan), Tiling::new(plan));
    bias.map_or(Ok(()), |bias| totals::sum_bias::<F>(&tiling, grad_output, bias))?;
    let has_few_pixels = few_pixels::suits(plan);
    if let Some(weight) = weight.take_if(|_| has_few_pixels) {
        few_pixels::weight_gradient::<F>(plan, inputs, grad_output, weight)?;
    }
    let (wants_input, wants_weight, wants_positions) =
        (input.is_some(), weight.is_some(), offset.is_some() || mask.is_some());
    if !(wants_input || wants_weight || wants_positions) {
        return Ok(());
    }

    // A bundle has as many channels as its sums for offsets and mask have planes, so those are no larger than the input.
    let bundle_len = (3 * plan.taps()).div_ceil(slabs.depth.min(slabs.unit)).min(slabs.per_offset_group);
    let per_group = slabs.per_offset_group.div_ceil(bundle_len);
    let bundles = memory::collect((0..plan.offset_groups * per_group).map(|bundle| {
        let start =
            |within: usize| bundle / per_group * slabs.per_offset_group + within * slabs.per_offset_group / per_group;
        start(bundle % per_group)..start(bundle % per_group + 1)
    }))?;
    let by_image = ENOUGH_TASKS.div_ceil(bundles.len()).min(plan.images);
    let count = (ENOUGH_TASKS / 2).div_ceil(bundles.len()).max(by_image).min(tiling.len()).max(1);
    let shares = (0..count).map(|share| share * tiling.len() / count..(share + 1) * tiling.len() / count).collect();

    let maps = (wants_weight || wants_positions).then(|| Maps::new(plan, &slabs, inputs.input)).transpose()?;
    let filter_pitch = if plan.is_depthwise() { 1 } else { gemm::pitch(slabs.group_filters) };
    let backward = Backward::<F> {
        plan,
        inputs,
        grad_output,
        slabs,
        tiling,
        bundles,
        shares,
        maps,
        grad_columns: has_few_pixels.then(|| Columns::gradient(plan, inputs.weight, grad_output)).transpose()?,
        wants_input,
        wants_weight,
        wants_positions,
        filter_pitch,
    };
    let cycles = plan.cycles().saturating_mul(2);
    let mut sums =
        executor::map(backward.bundles.len() * count, cycles, |task| backward.sum(task / count, task % count))?;
    backward.write_positions(&sums, offset, mask)?;
    backward.write_input_and_weight(&mut sums, input, weight)
}

impl<F: Real> Backward<'_, F> {
    fn images(&self, share: usize) -> Range<usize> {
        let Range { start, end } = self.shares[share];
        if start == end {
            0..0
        } else {
            self.tiling.tile(start).ranges[0].start..self.tiling.tile(end - 1).ranges[0].end
        }
    }

    /// The lengths of one map, one slab and one tile in the three [`Sums`].
    fn lens(&self) -> [usize; 3] {
        let (taps, depth) = (self.plan.taps(), self.slabs.depth);
        [self.plan.map.len() * depth, taps * depth * self.filter_pitch, 3 * taps * self.tiling.capacity()]
    }

    fn sum(&self, bundle: usize, share: usize) -> Result<Sums<F>> {
        let Self { plan, slabs, tiling, .. } = self;
        let (bundle, tiles, images) = (self.bundles[bundle].clone(), self.shares[share].clone(), self.images(share));
        let (taps, depth, capacity) = (plan.taps(), slabs.depth, tiling.capacity());
        let [map_len, weight_len, positions_len] = self.lens();
        let mut sums = Sums {
            input: Scratch::zeroed(&[self.wants_input.into(), bundle.len(), images.len(), map_len])?,
            weight: Scratch::zeroed(&[self.wants_weight.into(), bundle.len(), weight_len])?,
            positions: Scratch::<F>::zeroed(&[self.wants_positions.into(), tiles.len(), positions_len])?,
        };

        // `[slab][filter][tap][padded channel]`, with room to read a whole vector from any tap.
        let weight_pitch = gemm::pitch(taps * depth + LANES);
        let wants_columns = (self.wants_input || self.wants_positions) && self.grad_columns.is_none();
        let mut weights =
            Scratch::<F>::zeroed(&[wants_columns.into(), bundle.len(), slabs.group_filters, weight_pitch])?;
        for (slab, target) in bundle.clone().zip(weights.chunks_exact_mut(slabs.group_filters * weight_pitch)) {
            slabs.copy_weights(plan, self.inputs.weight, slab, target, weight_pitch)?;
        }

        let mut sampler = Sampler::new(plan, self.inputs, tiling, true)?;
        let grad_pitch = self.filter_pitch.max(depth);
        let mut grad = Scratch::<F>::zeroed(&[capacity, grad_pitch])?;
        let mut columns = Scratch::<F>::zeroed(&[capacity, PITCH])?;
        let mut dots = Scratch::<[Eight<F>; 4]>::new(&[capacity / OCTET, taps])?;
        for index in tiles.clone() {
            let tile = tiling.tile(index);
            sampler.aim(&tile, bundle.start / slabs.per_offset_group)?;
            bytemuck::fill_zeroes(&mut dots);
            let mut loaded = 0..0;
            for (nth, slab) in bundle.clone().enumerate() {
                let first = slab / slabs.per_group() * slabs.group_filters;
                let filters =
                    if plan.is_depthwise() { slabs.channels(slab) } else { first..first + slabs.group_filters };
                if self.grad_columns.is_none() && std::mem::replace(&mut loaded, filters.clone()) != filters {
                    if plan.is_depthwise() && filters.len() < depth {
                        grad.fill(F::ZERO);
                    }
                    let (shape, strides) = tile.axes(filters.len(), 1, grad_pitch);
                    copy(tile.of(self.grad_output, filters), ViewMut::with_strides(&mut grad, &shape, &strides)?);
                }
                let grad = Factor { data: &grad[..], outer: grad_pitch, shared: 1 };
                let maps = self.maps.as_ref().map_or(&[][..], |maps| maps.of(slab, &tile));
                for run in slabs.tap_runs(taps) {
                    let (start, len) = (run.start * depth, run.len() * depth);
                    if let Some(all) = &self.grad_columns {
                        all.copy_to(slabs.channels(slab), run.clone(), depth, &mut columns)?;
                    } else if wants_columns {
                        let weights = &weights[nth * slabs.group_filters * weight_pitch + start..];
                        self.column_gradient(
                            &tile,
                            grad,
                            Factor { data: weights, outer: LANES, shared: weight_pitch },
                            len,
                            &mut columns,
                        );
                    }
                    if self.wants_positions {
                        sampler.correlate(&columns, depth, run.clone(), maps, &mut dots);
                    }
                    if self.wants_input {
                        let first = nth * images.len() + tile.ranges[0].start - images.start;
                        sampler.scatter(&columns, depth, run.clone(), sums.input[first * map_len..].as_chunks_mut().0);
                    }
                    if self.wants_weight {
                        sampler.gather(maps, depth, run, depth, &mut columns);
                        let target = &mut sums.weight[nth * weight_len + start * self.filter_pitch..];
                        self.add_weight_gradient(&tile, grad, &columns, len, target);
                    }
                }
            }
            if self.wants_positions {
                let planes = sums.positions[(index - tiles.start) * positions_len..].as_chunks_mut::<OCTET>().0;
                dispatch!(simd => for (at, samples) in sampler.samples().iter().enumerate() {
                    for (kind, gradient) in samples.position_gradients(simd, &dots[at]).iter().enumerate() {
                        gradient.store_slice(&mut planes[(3 * (at % taps) + kind) * (capacity / OCTET) + at / taps]);
                    }
                });
            }
        }
        Ok(sums)
    }

    /// Writes the gradient of the first `len` columns, given the output's, which is `[pixel][filter]`.
    fn column_gradient(&self, tile: &Tile, grad: Factor<F>, weights: Factor<F>, len: usize, columns: &mut [F]) {
        if !self.plan.is_depthwise() {
            let steps = self.slabs.group_filters;
            return Product { left: grad, right: weights, rows: tile.pixels(), columns: len, steps }
                .write_to(columns, PITCH);
        }
        let weights = weights.data[..len].as_chunks::<OCTET>().0;
        dispatch!(simd => for pixel in 0..tile.pixels() {
            let grad = grad.data[pixel * grad.outer..][..self.slabs.depth].as_chunks::<OCTET>().0;
            let columns = columns[pixel * PITCH..][..len].as_chunks_mut::<OCTET>().0;
            let mut channel = 0;
            for (at, column) in columns.iter_mut().enumerate() {
                (load(simd, &grad[channel]) * load(simd, &weights[at])).store_slice(column);
                channel = if channel + 1 == grad.len() { 0 } else { channel + 1 };
            }
        });
    }

    /// Adds the gradient of the weights that meet the first `len` columns to `target`.
    fn add_weight_gradient(&self, tile: &Tile, grad: Factor<F>, columns: &[F], len: usize, target: &mut [F]) {
        if !self.plan.is_depthwise() {
            let left = Factor { data: columns, outer: 1, shared: PITCH };
            let right = Factor { data: grad.data, outer: LANES, shared: grad.outer };
            let product = Product { left, right, rows: len, columns: self.slabs.group_filters, steps: tile.pixels() };
            return product.add_to(target, self.filter_pitch);
        }
        // A tile is summed on its own first, which keeps rounding errors small.
        let mut sums = [[F::ZERO; OCTET]; PITCH / OCTET];
        dispatch!(simd => for pixel in 0..tile.pixels() {
            let grad = grad.data[pixel * grad.outer..][..self.slabs.depth].as_chunks::<OCTET>().0;
            let mut channel = 0;
            for (at, column) in columns[pixel * PITCH..][..len].as_chunks::<OCTET>().0.iter().enumerate() {
                load(simd, &grad[channel]).mul_add(load(simd, column), load(simd, &sums[at])).store_slice(&mut sums[at]);
                channel = if channel + 1 == grad.len() { 0 } else { channel + 1 };
            }
        });
        add(&mut target[..len], sums.as_flattened());
    }
}

/// Adds the start of `values` to `totals`.
fn add<F: Real>(totals: &mut [F], values: &[F]) {
    let values = &values[..totals.len()];
    dispatch!(_simd => totals.iter_mut().zip(values).for_each(|(total, &value)| *total += value));
}
