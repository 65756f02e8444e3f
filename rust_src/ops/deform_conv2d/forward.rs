//! The forward pass on the CPU.
//!
//! A task samples a tile's columns a pass at a time, and multiplies each pass by the weights while it is in cache. No
//! whole column matrix ever exists.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::columns::{Maps, PITCH, Sampler};
use super::prefetch::PrefetchList;
use super::tiling::{Slabs, Tile, Tiling};
use super::{DeformConv2dInputs, Plan};
use crate::cpu::bilinear::{OCTET, load};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::gemm::{self, Factor, PASS, Precision, Product};
use crate::cpu::simd::dispatch;
use crate::cpu::{executor, pages};
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};

/// With more filters than this, a tile's sums would crowd L2, and sampling it again costs next to nothing.
const MOST_TASK_FILTERS: usize = 512;
/// When tiles are too few to go round the threads, the filters are split too, but not below this.
const LEAST_TASK_FILTERS: usize = 128;
const TASKS_PER_THREAD: usize = 4;

struct Forward<'a, F> {
    plan: &'a Plan,
    inputs: &'a DeformConv2dInputs<'a>,
    slabs: Slabs,
    maps: Maps<F>,
    precision: Precision,
    /// `[group][vector of filters][slab][tap][channel][filter]`; if depthwise, `[slab][tap][padded channel]`.
    weights: Scratch<F>,
}

/// A task's working memory. `columns` and `sums` have a row for each pixel of a tile.
struct Workspace<'a, F> {
    sampler: Sampler<'a, F>,
    columns: Scratch<F>,
    sums: Scratch<F>,
    /// Of `sums`.
    pitch: usize,
    prefetches: PrefetchList,
}

pub(super) fn run<F: Real>(plan: &Plan, inputs: &DeformConv2dInputs, mut output: ViewMut) -> Result<()> {
    if plan.images == 0 {
        return Ok(());
    }
    pages::fault_in(&mut output)?;
    // However the pixels and filters are cut up, each sum has the same terms in the same order.
    let enough_tasks = TASKS_PER_THREAD * executor::threads();
    let (slabs, tiling) = (Slabs::new(plan), Tiling::with_at_least(plan, enough_tasks / 2));
    // A pair of steps must not span two passes.
    let precision = if slabs.unit % 2 == 0 { slabs.precision::<F>(inputs, None) } else { Precision::Full };
    let forward = Forward {
        plan,
        inputs,
        slabs,
        maps: Maps::<F>::new(plan, &slabs, inputs.input)?,
        precision,
        weights: if plan.is_depthwise() {
            pack_depthwise(plan, &slabs, inputs.weight)?
        } else {
            pack_dense(plan, &slabs, inputs.weight, precision)?
        },
    };
    let bias = inputs.bias.map(RowMajor::<F>::of).transpose()?;

    // Outputs form sets, each computed on its own: the weight groups, or if depthwise, the offset groups.
    let (sets, granule) = if plan.is_depthwise() { (plan.offset_groups, slabs.depth) } else { (plan.groups, LANES) };
    let set_len = plan.filters / sets;
    let task_filters =
        (plan.filters / (enough_tasks / 2).div_ceil(tiling.len())).clamp(LEAST_TASK_FILTERS, MOST_TASK_FILTERS);
    let width = set_len.div_ceil(set_len.div_ceil(task_filters)).next_multiple_of(granule);
    let task_sets = (task_filters / width).clamp(1, sets);
    let (set_pieces, filter_pieces) = (sets.div_ceil(task_sets), set_len.div_ceil(width));
    let [images, rows, columns] = tiling.size;
    let output = Tiles::new(output.split(1, sets, set_len), [images, task_sets, width, rows, columns])?;

    // A task has a run of tiles, so that it can fetch each one's input while it works on the one before.
    let pieces = set_pieces * filter_pieces;
    let task_tiles = (tiling.len() * pieces / (4 * enough_tasks)).clamp(1, tiling.len());
    let runs = tiling.len().div_ceil(task_tiles);

    executor::for_each(0..runs * pieces, plan.cycles(), |task| {
        let (piece, tiles) = (task / runs, task % runs * task_tiles..tiling.len().min((task % runs + 1) * task_tiles));
        let (first_set, first) = (piece / filter_pieces * task_sets, piece % filter_pieces * width);
        let pitch = gemm::pitch(width);
        let mut work = Workspace {
            sampler: Sampler::new(plan, inputs, &tiling, false)?,
            columns: Scratch::<F>::new(&[tiling.capacity(), PITCH])?,
            sums: Scratch::<F>::new(&[tiling.capacity(), pitch])?,
            pitch,
            prefetches: PrefetchList::new()?,
        };
        for index in tiles.clone() {
            let (tile, next) = (tiling.tile(index), (index + 1 < tiles.end).then(|| tiling.tile(index + 1)));
            let [image, row, column] = tile.position;
            let mut target = output.claim([image, piece / filter_pieces, piece % filter_pieces, row, column]);
            let filters = first..first + target.shape()[2];
            for set in first_set..first_set + target.shape()[1] {
                work.sums[..pitch].fill(F::ZERO);
                if let Some(bias) = &bias {
                    work.sums[..filters.len()].copy_from_slice(&bias[set * set_len..][filters.clone()]);
                }
                (1..tiling.capacity()).for_each(|pixel| work.sums.copy_within(..pitch, pixel * pitch));
                let mut target = target.reborrow().select(1, set - first_set);
                if plan.is_depthwise() {
                    forward.add_depthwise(&tile, set, filters.clone(), &mut work)?;
                } else {
                    forward.add_dense((&tile, next.as_ref()), &mut target, set, filters.clone(), &mut work)?;
                }
                let (shape, strides) = tile.axes(filters.len(), 1, pitch);
                copy(View::with_strides(&work.sums, &shape, &strides)?, target);
            }
        }
        Ok(())
    })
}

impl<F: Real> Forward<'_, F> {
    /// Adds `filters` of `group` to the sums of the first tile. The second is the one that follows, and the sums will go
    /// to `target`.
    fn add_dense(
        &self,
        (tile, next): (&Tile, Option<&Tile>),
        target: &mut ViewMut,
        group: usize,
        filters: Range<usize>,
        work: &mut Workspace<F>,
    ) -> Result<()> {
        let &Self { plan, ref slabs, precision, .. } = self;
        let strip = plan.channels / plan.groups * plan.taps() * LANES;
        let mut weights =
            &self.weights[(group * slabs.group_filters.div_ceil(LANES) + filters.start / LANES) * strip..];
        let mut multiply = |work: &mut Workspace<F>, steps: usize| {
            let (rows, columns, prefetches) = (tile.pixels(), filters.len(), work.prefetches.take());
            precision.prepare_rows(&mut work.columns, [rows.next_multiple_of(2), steps], PITCH);
            let left = Factor { data: &work.columns[..], outer: PITCH, shared: 1 };
            let right = Factor { data: weights, outer: strip, shared: LANES };
            Product { left, right, rows, columns, steps, precision, prefetches }.add_to(&mut work.sums, work.pitch);
            weights = &weights[precision.steps(steps) * LANES..];
        };
        let (own, mut filled) = (group * slabs.per_group()..(group + 1) * slabs.per_group(), 0);
        for slab in own.clone() {
            let channels = slabs.channels(slab).len();
            for taps in slabs.tap_runs(plan.taps()) {
                let steps = taps.len() * channels;
                if filled + steps > PASS {
                    if taps.start == 0 {
                        self.list_pass(tile, slab..own.end, &mut work.prefetches);
                    }
                    multiply(work, std::mem::take(&mut filled));
                }
                work.sampler.aim(tile, slab / slabs.per_offset_group)?;
                work.sampler.gather(self.maps.of(slab, tile), slabs.depth, taps, channels, &mut work.columns[filled..]);
                filled += steps;
            }
        }
        work.prefetches.add_tile(target.as_mut_ptr(), target.layout());
        if let Some(next) = next {
            self.list_pass(next, own, &mut work.prefetches);
        }
        multiply(work, filled);
        Ok(())
    }

    /// Lists what the first pass over `own` slabs will read.
    fn list_pass(&self, tile: &Tile, own: Range<usize>, prefetches: &mut PrefetchList) {
        let Self { plan, slabs, .. } = self;
        for slab in own.take((PASS / (plan.taps() * slabs.depth)).max(1)) {
            if slab % slabs.per_offset_group == 0 {
                prefetches.add_positions(plan, self.inputs, tile, slab / slabs.per_offset_group);
            }
            prefetches.add_pixels(plan, (slabs, &self.maps), tile, slab);
        }
    }

    /// Adds `channels` of `offset_group` to the sums.
    fn add_depthwise(
        &self,
        tile: &Tile,
        offset_group: usize,
        channels: Range<usize>,
        work: &mut Workspace<F>,
    ) -> Result<()> {
        let (Self { plan, slabs, .. }, depth) = (self, self.slabs.depth);
        let (sampler, columns, sums, pitch) =
            (&mut work.sampler, &mut work.columns[..], &mut work.sums[..], work.pitch);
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

fn pack_dense<F: Real>(plan: &Plan, slabs: &Slabs, weight: View, precision: Precision) -> Result<Scratch<F>> {
    let (vectors, strip) = (slabs.group_filters.div_ceil(LANES), plan.channels / plan.groups * plan.taps() * LANES);
    let mut packed = Scratch::new(&[plan.groups, vectors, strip])?;
    let cycles = packed.len();
    executor::for_each(packed.chunks_exact_mut(strip).enumerate(), cycles, |(index, whole)| {
        let mut strip = &mut *whole;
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
        precision.prepare_steps(whole, [whole.len() / LANES, LANES], LANES);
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
