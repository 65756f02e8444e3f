//! The forward pass on the CPU.
//!
//! A task samples a tile's columns a pass at a time, and multiplies each pass by the weights while it is in cache. No
//! whole column matrix ever exists.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::columns::{Maps, PITCH, Sampler};
use super::tiling::{Slabs, Tile, Tiling};
use super::{DeformConv2dInputs, Plan};
use crate::cpu::bilinear::{OCTET, load};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::gemm::{self, Factor, PASS, Product};
use crate::cpu::simd::dispatch;
use crate::cpu::{executor, pages};
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};

/// With more filters than this, a tile's sums would crowd L2, and sampling it again costs next to nothing.
const MOST_TASK_FILTERS: usize = 512;
/// When tiles are fewer than this, the filters are split too, but not below `LEAST_TASK_FILTERS`.
const ENOUGH_TASKS: usize = 8;
const LEAST_TASK_FILTERS: usize = 128;

struct Forward<'a, F> {
    plan: &'a Plan,
    slabs: Slabs,
    maps: Maps<F>,
    /// `[group][vector of filters][slab][tap][channel][filter]`; if depthwise, `[slab][tap][padded channel]`.
    weights: Scratch<F>,
}

pub(super) fn run<F: Real>(plan: &Plan, inputs: &DeformConv2dInputs, mut output: ViewMut) -> Result<()> {
    if plan.images == 0 {
        return Ok(());
    }
    pages::fault_in(&mut output)?;
    let (slabs, tiling) = (Slabs::new(plan), Tiling::new(plan));
    let pack = if plan.is_depthwise() { pack_depthwise } else { pack_dense };
    let forward = Forward {
        plan,
        slabs,
        maps: Maps::<F>::new(plan, &slabs, inputs.input)?,
        weights: pack(plan, &slabs, inputs.weight)?,
    };
    let bias = inputs.bias.map(RowMajor::<F>::of).transpose()?;

    // Outputs form sets, each computed on its own: the weight groups, or if depthwise, the offset groups.
    let (sets, granule) = if plan.is_depthwise() { (plan.offset_groups, slabs.depth) } else { (plan.groups, LANES) };
    let set_len = plan.filters / sets;
    let task_filters =
        (plan.filters / ENOUGH_TASKS.div_ceil(tiling.len())).clamp(LEAST_TASK_FILTERS, MOST_TASK_FILTERS);
    let width = set_len.div_ceil(set_len.div_ceil(task_filters)).next_multiple_of(granule);
    let task_sets = (task_filters / width).clamp(1, sets);
    let (set_pieces, filter_pieces) = (sets.div_ceil(task_sets), set_len.div_ceil(width));
    let [images, rows, columns] = tiling.size;
    let output = Tiles::new(output.split(1, sets, set_len), [images, task_sets, width, rows, columns])?;

    executor::for_each(0..tiling.len() * set_pieces * filter_pieces, plan.cycles(), |task| {
        let (tile, piece) = (tiling.tile(task % tiling.len()), task / tiling.len());
        let [image, row, column] = tile.position;
        let mut target = output.claim([image, piece / filter_pieces, piece % filter_pieces, row, column]);
        let (first_set, first) = (piece / filter_pieces * task_sets, piece % filter_pieces * width);
        let filters = first..first + target.shape()[2];

        let mut sampler = Sampler::new(plan, inputs, &tiling, false)?;
        let mut columns = Scratch::<F>::new(&[tiling.capacity(), PITCH])?;
        let pitch = gemm::pitch(width);
        let mut sums = Scratch::<F>::new(&[tiling.capacity(), pitch])?;
        for set in first_set..first_set + target.shape()[1] {
            sums[..pitch].fill(F::ZERO);
            if let Some(bias) = &bias {
                sums[..filters.len()].copy_from_slice(&bias[set * set_len..][filters.clone()]);
            }
            (1..tiling.capacity()).for_each(|pixel| sums.copy_within(..pitch, pixel * pitch));
            let add = if plan.is_depthwise() { Forward::add_depthwise } else { Forward::add_dense };
            add(&forward, &tile, set, filters.clone(), &mut sampler, &mut columns, &mut sums)?;
            let (shape, strides) = tile.axes(filters.len(), 1, pitch);
            copy(View::with_strides(&sums, &shape, &strides)?, target.reborrow().select(1, set - first_set));
        }
        Ok(())
    })
}

impl<F: Real> Forward<'_, F> {
    /// Adds `filters` of `group` to `sums`, which has as many rows as `columns`.
    fn add_dense(
        &self,
        tile: &Tile,
        group: usize,
        filters: Range<usize>,
        sampler: &mut Sampler<F>,
        columns: &mut [F],
        sums: &mut [F],
    ) -> Result<()> {
        let Self { plan, slabs, .. } = self;
        let pitch = sums.len() / (columns.len() / PITCH);
        let strip = plan.channels / plan.groups * plan.taps() * LANES;
        let mut weights =
            &self.weights[(group * slabs.group_filters.div_ceil(LANES) + filters.start / LANES) * strip..];
        let mut multiply = |columns: &[F], steps: usize| {
            let (left, right) = (
                Factor { data: columns, outer: PITCH, shared: 1 },
                Factor { data: weights, outer: strip, shared: LANES },
            );
            Product { left, right, rows: tile.pixels(), columns: filters.len(), steps }.add_to(sums, pitch);
            weights = &weights[steps * LANES..];
        };
        let mut filled = 0;
        for slab in group * slabs.per_group()..(group + 1) * slabs.per_group() {
            sampler.aim(tile, slab / slabs.per_offset_group)?;
            let channels = slabs.channels(slab).len();
            for taps in slabs.tap_runs(plan.taps()) {
                let steps = taps.len() * channels;
                if filled + steps > PASS {
                    multiply(columns, std::mem::take(&mut filled));
                }
                sampler.gather(self.maps.of(slab, tile), slabs.depth, taps, channels, &mut columns[filled..]);
                filled += steps;
            }
        }
        multiply(columns, filled);
        Ok(())
    }

    /// Adds `channels` of `offset_group` to `sums`, which has as many rows as `columns`.
    fn add_depthwise(
        &self,
        tile: &Tile,
        offset_group: usize,
        channels: Range<usize>,
        sampler: &mut Sampler<F>,
        columns: &mut [F],
        sums: &mut [F],
    ) -> Result<()> {
        let (Self { plan, slabs, .. }, depth) = (self, self.slabs.depth);
        let pitch = sums.len() / (columns.len() / PITCH);
        sampler.aim(tile, offset_group)?;
        for first in channels.clone().step_by(depth) {
            let slab = offset_group * slabs.per_offset_group + first / depth;
            for taps in slabs.tap_runs(plan.taps()) {
                sampler.gather(self.maps.of(slab, tile), depth, taps.clone(), depth, columns);
                let weights = self.weights[(slab * plan.taps() + taps.start) * depth..][..taps.len() * depth]
                    .as_chunks::<OCTET>()
                    .0;
                dispatch!(simd => for pixel in 0..tile.pixels() {
                    let samples = &columns[pixel * PITCH..].as_chunks::<OCTET>().0[..weights.len()];
                    let sums = sums[pixel * pitch + first - channels.start..][..depth].as_chunks_mut::<OCTET>().0;
                    for (octet, target) in sums.iter_mut().enumerate() {
                        let (mut sum, mut at) = (load(simd, target), octet);
                        while at < weights.len() {
                            sum = load(simd, &samples[at]).mul_add(load(simd, &weights[at]), sum);
                            at += depth / OCTET;
                        }
                        sum.store_slice(target);
                    }
                });
            }
        }
        Ok(())
    }
}

fn pack_dense<F: Real>(plan: &Plan, slabs: &Slabs, weight: View) -> Result<Scratch<F>> {
    let (vectors, strip) = (slabs.group_filters.div_ceil(LANES), plan.channels / plan.groups * plan.taps() * LANES);
    let mut packed = Scratch::new(&[plan.groups, vectors, strip])?;
    let cycles = packed.len();
    executor::for_each(packed.chunks_exact_mut(strip).enumerate(), cycles, |(index, mut strip)| {
        let (group, first) = (index / vectors, index % vectors * LANES);
        let filters = first..slabs.group_filters.min(first + LANES);
        if filters.len() < LANES {
            strip.fill(F::ZERO);
        }
        for slab in group * slabs.per_group()..(group + 1) * slabs.per_group() {
            let source = slabs.weights(plan, weight, slab).narrow(0, filters.clone());
            let tap = source.shape()[1] * LANES;
            copy(source, ViewMut::with_strides(strip, source.shape(), &[1, LANES, plan.kernel[1] * tap, tap])?);
            strip = &mut strip[plan.taps() * tap..];
        }
        Ok(())
    })?;
    Ok(packed)
}

fn pack_depthwise<F: Real>(plan: &Plan, slabs: &Slabs, weight: View) -> Result<Scratch<F>> {
    let mut packed = Scratch::zeroed(&[slabs.count, plan.taps(), slabs.depth])?;
    for (slab, target) in packed.chunks_exact_mut(plan.taps() * slabs.depth).enumerate() {
        slabs.copy_weights(plan, weight, slab, target, 0)?;
    }
    Ok(packed)
}
