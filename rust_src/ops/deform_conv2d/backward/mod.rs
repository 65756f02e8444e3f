//! The backward pass on the CPU.
//!
//! A task takes a bundle of slabs over a share of the tiles. For each tile it multiplies the output's gradient by the
//! weights, which gives the columns' gradient; spreads that to the input, offsets and mask; then samples the columns
//! again, for the weights' gradient. It sums into memory of its own. A second round adds those sums up in a fixed
//! order, so there are no atomics, and the number of threads has no say.

mod shares;
mod totals;

use std::ops::Range;

use fearless_simd::prelude::*;

use super::columns::{Maps, PITCH, Sampler};
use super::few_pixels::{self, Columns};
use super::prefetch::PrefetchList;
use super::tiling::{Slabs, Tile, Tiling};
use super::{DeformConv2dGradients, DeformConv2dInputs, Plan};
use crate::cpu::bilinear::{Eight, OCTET, load};
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::cpu::gemm::{self, Factor, Precision, Product};
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::real::Real;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};
use shares::Share;
use totals::Positions;

/// Tiles are shared out until there are about this many tasks, each of at least `LEAST_TASK_CYCLES`.
const ENOUGH_TASKS: usize = 32;
const LEAST_TASK_CYCLES: usize = 500_000;

/// One task's sums. Those that nobody wants are empty.
struct Sums<'a, F> {
    /// `[slab][image][bordered band]`.
    input: &'a mut [F],
    /// `[slab][tap][padded channel][padded filter]`.
    weight: &'a mut [F],
    /// `[tile][tap][row, column, mask][pixel]`.
    positions: &'a mut [F],
}

struct Backward<'a, F> {
    plan: &'a Plan,
    inputs: &'a DeformConv2dInputs<'a>,
    grad_output: View<'a>,
    slabs: Slabs,
    tiling: Tiling,
    /// Runs of slabs within one offset group.
    bundles: Vec<Range<usize>>,
    shares: Vec<Share>,
    precision: Precision,
    maps: Option<Maps<F>>,
    /// With few pixels, the gradient of all columns is worked out beforehand.
    grad_columns: Option<Columns<'a, F>>,
    positions: Positions<'a>,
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
    bias.map_or(Ok(()), |bias| totals::sum_bias::<F>(&Tiling::in_rows(plan), grad_output, bias))?;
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
    let cycles = plan.cycles().saturating_mul(2);
    let most_shares = (ENOUGH_TASKS.min(2 + cycles / LEAST_TASK_CYCLES) / bundles.len()).max(1);
    let shares = shares::cut::<F>(plan, &tiling, wants_input.then_some(inputs.offset), most_shares, bundles.len())?;

    let maps = (wants_weight || wants_positions).then(|| Maps::new(plan, &slabs, inputs.input)).transpose()?;
    let filter_pitch = if plan.is_depthwise() { 1 } else { gemm::pitch(slabs.group_filters) };
    let backward = Backward::<F> {
        plan,
        inputs,
        grad_output,
        positions: Positions::new(plan, &tiling, offset, mask)?,
        slabs,
        tiling,
        bundles,
        shares,
        precision: slabs.precision::<F>(inputs, Some(grad_output.dtype())),
        maps,
        grad_columns: has_few_pixels.then(|| Columns::gradient(plan, inputs.weight, grad_output)).transpose()?,
        wants_input,
        wants_weight,
        wants_positions,
        filter_pitch,
    };
    let count = backward.shares.len();
    let lens =
        memory::collect((0..backward.bundles.len() * count).map(|task| backward.lens(task / count, task % count)))?;
    // In one piece, it gets huge pages.
    let mut all = Scratch::<F>::new(&[lens.as_flattened().iter().fold(0, |sum, &len| len.saturating_add(sum))])?;
    let mut rest = &mut all[..];
    let mut sums = memory::collect(lens.iter().map(|lens| {
        let [input, weight, positions] = lens.map(|len| rest.split_off_mut(..len).expect("it holds them all"));
        Sums { input, weight, positions }
    }))?;
    executor::for_each(sums.iter_mut().enumerate(), cycles, |(task, sums)| {
        backward.sum(task / count, task % count, sums)
    })?;
    backward.write_positions(&sums)?;
    input.map_or(Ok(()), |input| backward.write_input(&sums, input))?;
    weight.map_or(Ok(()), |weight| backward.write_weight(&sums, weight))
}

impl<F: Real> Backward<'_, F> {
    /// Of one slab in `Sums::weight`.
    fn weight_len(&self) -> usize {
        self.plan.taps() * self.slabs.depth * self.filter_pitch
    }

    /// Of one tile in `Sums::positions`.
    fn positions_len(&self) -> usize {
        3 * self.plan.taps() * self.tiling.capacity()
    }

    /// Whether `Sums::positions` is needed. A bundle that is a whole offset group writes those gradients at once.
    fn keeps_positions(&self) -> bool {
        self.wants_positions && self.bundles.len() > self.plan.offset_groups
    }

    /// Of a task's three [`Sums`], in whole vectors.
    fn lens(&self, bundle: usize, share: usize) -> [usize; 3] {
        let (slabs, share) = (self.bundles[bundle].len(), &self.shares[share]);
        let input = [slabs, share.images.len(), share.band(self.plan).len(), self.slabs.depth];
        [
            if self.wants_input { memory::product(input) } else { 0 },
            if self.wants_weight { slabs * self.weight_len() } else { 0 },
            if self.keeps_positions() { share.tiles.len() * self.positions_len() } else { 0 },
        ]
        .map(|len| len.div_ceil(LANES).saturating_mul(LANES))
    }

    fn sum(&self, bundle: usize, share: usize, sums: &mut Sums<F>) -> Result<()> {
        let &Self { plan, ref slabs, ref tiling, precision, .. } = self;
        let (bundle, share) = (self.bundles[bundle].clone(), &self.shares[share]);
        let (taps, depth, capacity) = (plan.taps(), slabs.depth, tiling.capacity());
        let (Share { tiles, images, .. }, map_len) = (share, share.band(plan).len() * depth);
        sums.input.fill(F::ZERO);
        sums.weight.fill(F::ZERO);

        // `[slab][filter][tap][padded channel]`, with room to read a whole vector from any tap.
        let weight_pitch = gemm::pitch(taps * depth + LANES);
        let wants_columns = (self.wants_input || self.wants_positions) && self.grad_columns.is_none();
        let mut weights =
            Scratch::<F>::zeroed(&[wants_columns.into(), bundle.len(), slabs.group_filters, weight_pitch])?;
        for (slab, target) in bundle.clone().zip(weights.chunks_exact_mut(slabs.group_filters * weight_pitch)) {
            slabs.copy_weights(plan, self.inputs.weight, slab, target, weight_pitch)?;
            precision.prepare_steps(target, [slabs.group_filters, taps * depth], weight_pitch);
        }

        let mut sampler = Sampler::new(plan, self.inputs, tiling, true)?;
        let grad_pitch = self.filter_pitch.max(depth);
        let mut grad = Scratch::<F>::zeroed(&[capacity, grad_pitch])?;
        // One product sums over the filters and the other over the pixels, so each may need a form of its own.
        let mut over_pixels = Scratch::<F>::new(&[(!precision.is_full()).into(), capacity, grad_pitch])?;
        let mut columns = Scratch::<F>::zeroed(&[capacity, PITCH])?;
        let (mut prefetches, mut positions) = (PrefetchList::new()?, Scratch::<F>::new(&[self.positions_len()])?);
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
                    copy(
                        tile.of(self.grad_output, filters.clone()),
                        ViewMut::with_strides(&mut grad, &shape, &strides)?,
                    );
                    if !precision.is_full() {
                        over_pixels.copy_from_slice(&grad);
                        precision.prepare_steps(&mut over_pixels, [tile.pixels(), filters.len()], grad_pitch);
                        precision.prepare_rows(&mut grad, [capacity, filters.len()], grad_pitch);
                    }
                }
                let grad = Factor { data: &grad[..], outer: grad_pitch, shared: 1 };
                let over_pixels = if precision.is_full() { grad } else { Factor { data: &over_pixels[..], ..grad } };
                if let Some(maps) = self.maps.as_ref().filter(|_| !plan.is_depthwise()) {
                    prefetches.add_pixels(plan, (slabs, maps), &tile, slab);
                }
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
                            prefetches.take(),
                        );
                    }
                    if self.wants_positions {
                        sampler.correlate(&columns, depth, run.clone(), maps, &mut dots);
                    }
                    if self.wants_input {
                        let first = nth * images.len() + tile.ranges[0].start - images.start;
                        let band = sums.input[first * map_len..][..tile.ranges[0].len() * map_len].as_chunks_mut().0;
                        sampler.scatter(&columns, depth, run.clone(), band, share.rows.start * plan.map.pitch());
                    }
                    if self.wants_weight {
                        if slab + 1 == bundle.end && run.end == taps && index + 1 < tiles.end && !plan.is_depthwise() {
                            let next = tiling.tile(index + 1);
                            prefetches.add_positions(plan, self.inputs, &next, slab / slabs.per_offset_group);
                            let grads = next.of(self.grad_output, loaded.clone());
                            prefetches.add_tile(grads.as_ptr(), grads.layout());
                        }
                        sampler.gather(maps, depth, run, depth, &mut columns);
                        let target = &mut sums.weight[nth * self.weight_len() + start * self.filter_pitch..];
                        self.add_weight_gradient(&tile, over_pixels, &mut columns, len, target, prefetches.take());
                    }
                }
            }
            if self.wants_positions {
                let kept = (index - tiles.start) * positions.len();
                let planes = if self.keeps_positions() { &mut sums.positions[kept..] } else { &mut positions[..] };
                let planes = planes.as_chunks_mut::<OCTET>().0;
                dispatch!(simd => for (octet, (samples, dots)) in sampler.samples().chunks(taps).zip(dots.chunks(taps)).enumerate() {
                    for (tap, (samples, dots)) in samples.iter().zip(dots).enumerate() {
                        for (kind, gradient) in samples.position_gradients(simd, dots).iter().enumerate() {
                            gradient.store_slice(&mut planes[(3 * tap + kind) * (capacity / OCTET) + octet]);
                        }
                    }
                });
                if !self.keeps_positions() {
                    self.write_tile_positions(&tile, bundle.start / slabs.per_offset_group, &positions)?;
                }
            }
        }
        Ok(())
    }

    /// Writes the gradient of the first `len` columns, given the output's, which is `[pixel][filter]`.
    fn column_gradient(
        &self,
        tile: &Tile,
        grad: Factor<F>,
        weights: Factor<F>,
        len: usize,
        columns: &mut [F],
        prefetches: &[usize],
    ) {
        if !self.plan.is_depthwise() {
            let (steps, precision) = (self.slabs.group_filters, self.precision);
            return Product {
                left: grad,
                right: weights,
                rows: tile.pixels(),
                columns: len,
                steps,
                precision,
                prefetches,
            }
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
    fn add_weight_gradient(
        &self,
        tile: &Tile,
        grad: Factor<F>,
        columns: &mut [F],
        len: usize,
        target: &mut [F],
        prefetches: &[usize],
    ) {
        if !self.plan.is_depthwise() {
            let (steps, precision) = (tile.pixels(), self.precision);
            precision.prepare_steps(columns, [steps, len], PITCH);
            let left = Factor { data: &*columns, outer: 1, shared: PITCH };
            let right = Factor { data: grad.data, outer: LANES, shared: grad.outer };
            let product =
                Product { left, right, rows: len, columns: self.slabs.group_filters, steps, precision, prefetches };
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
