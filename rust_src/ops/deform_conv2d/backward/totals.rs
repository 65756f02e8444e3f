//! The second round of the backward pass: adds up the tasks' sums in a fixed order, and writes the gradients.

use std::ops::Range;

use super::super::Plan;
use super::super::columns::PART_ELEMENTS;
use super::super::tiling::{Tile, Tiling};
use super::{Backward, ENOUGH_TASKS, Sums, add};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::cpu::{executor, pages};
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};

/// The wanted gradients of offset and mask, each with its planes among a tap's three.
pub(super) struct Positions<'a>([Option<(Tiles<'a, 4>, Range<usize>)>; 2]);

impl<'a> Positions<'a> {
    pub fn new(plan: &Plan, tiling: &Tiling, offset: Option<ViewMut<'a>>, mask: Option<ViewMut<'a>>) -> Result<Self> {
        let [images, rows, columns] = tiling.size;
        let [offset, mask] = [(offset, 0..2), (mask, 2..3)].map(|(target, kinds)| {
            target.map(|target| Ok((Tiles::new(target, [images, kinds.len() * plan.taps(), rows, columns])?, kinds)))
        });
        Ok(Self([offset.transpose()?, mask.transpose()?]))
    }
}

impl<F: Real> Backward<'_, F> {
    /// `total` is one tile of `Sums::positions`, summed over an offset group.
    pub(super) fn write_tile_positions(&self, tile: &Tile, group: usize, total: &[F]) -> Result<()> {
        let (taps, [image, row, column]) = (self.plan.taps(), tile.position);
        let (shape, strides) = tile.axes(3 * taps, self.tiling.capacity(), 1);
        let total = View::with_strides(total, &shape, &strides)?.split(1, taps, 3);
        for (target, kinds) in self.positions.0.iter().flatten() {
            copy(total.narrow(2, kinds.clone()), target.claim([image, group, row, column]).split(1, taps, kinds.len()));
        }
        Ok(())
    }

    pub(super) fn write_positions(&self, sums: &[Sums<F>]) -> Result<()> {
        let (Self { plan, tiling, shares, .. }, len) = (self, self.positions_len());
        let per_group = self.bundles.len() / plan.offset_groups;
        let tasks = if self.keeps_positions() { tiling.len() * plan.offset_groups } else { 0 };
        executor::for_each(0..tasks, tasks * per_group * len, |task| {
            let (group, index) = (task / tiling.len(), task % tiling.len());
            let (share, mut total) =
                (shares.partition_point(|share| share.tiles.end <= index), Scratch::zeroed(&[len])?);
            for bundle in group * per_group..(group + 1) * per_group {
                add(
                    &mut total,
                    &sums[bundle * shares.len() + share].positions[(index - shares[share].tiles.start) * len..],
                );
            }
            self.write_tile_positions(&tiling.tile(index), group, &total)
        })
    }

    /// The sums of every share for the bundle that has `slab`, and its place in that bundle.
    fn of_slab<'s, 'm>(&self, sums: &'s [Sums<'m, F>], slab: usize) -> (&'s [Sums<'m, F>], usize) {
        let bundle = self.bundles.partition_point(|bundle| bundle.end <= slab);
        (&sums[bundle * self.shares.len()..][..self.shares.len()], slab - self.bundles[bundle].start)
    }

    pub(super) fn write_input(&self, sums: &[Sums<F>], mut input: ViewMut) -> Result<()> {
        pages::fault_in(&mut input)?;
        let (Self { plan, slabs, .. }, depth, cycles) = (self, self.slabs.depth, input.layout().len());
        let row_len = plan.map.pitch() * depth;
        let part_rows = PART_ELEMENTS.div_ceil(row_len);
        let parts = plan.map.height.div_ceil(part_rows);
        let input = Tiles::new(input.split(1, plan.channels / slabs.unit, slabs.unit), [1, 1, depth, part_rows])?;
        executor::for_each(0..plan.images * slabs.count * parts, cycles, |task| {
            let (image, slab, part) = (task / parts / slabs.count, task / parts % slabs.count, task % parts);
            let target =
                input.claim([image, slab / slabs.per_unit, slab % slabs.per_unit, part]).select(1, 0).select(0, 0);
            let (rows, (sums, nth)) =
                (part * part_rows..part * part_rows + target.shape()[1], self.of_slab(sums, slab));
            // Each share's sums for these rows, and how many of them come before its band.
            let mut terms = self.shares.iter().zip(sums).filter_map(|(share, sums)| {
                let [start, end] = [rows.start.max(share.rows.start), rows.end.min(share.rows.end)];
                (start < end && share.images.contains(&image)).then(|| {
                    let band = share.band(plan);
                    let map =
                        &sums.input[(nth * share.images.len() + image - share.images.start) * band.len() * depth..];
                    let pixels = band.pixels_of(start - share.rows.start..end - share.rows.start);
                    (&map[pixels.start * depth..pixels.end * depth], start - rows.start)
                })
            });
            let first = terms.next();
            if let Some((only, _)) =
                first.filter(|(term, _)| term.len() == rows.len() * row_len && terms.clone().next().is_none())
            {
                return plan.map.drain(only, depth, target);
            }
            let mut total = Scratch::<F>::zeroed(&[rows.len(), row_len])?;
            first
                .into_iter()
                .chain(terms)
                .for_each(|(term, above)| add(&mut total[above * row_len..][..term.len()], term));
            plan.map.drain(&total, depth, target)
        })
    }

    pub(super) fn write_weight(&self, sums: &[Sums<F>], weight: ViewMut) -> Result<()> {
        let (Self { plan, slabs, .. }, depth) = (self, self.slabs.depth);
        let weight = if plan.is_depthwise() { weight.permute([1, 0, 2, 3]) } else { weight };
        let weight = Tiles::new(
            weight.split(1, slabs.per_group() / slabs.per_unit, slabs.unit),
            [slabs.group_filters, 1, depth, 1],
        )?;
        let (tap, row_len) = (depth * self.filter_pitch, self.weight_len() / plan.kernel[0]);
        let cycles = sums.iter().map(|sums| sums.weight.len()).sum();
        // A task has one row of the kernel.
        executor::for_each(0..slabs.count * plan.kernel[0], cycles, |task| {
            let (slab, row) = (task / plan.kernel[0], task % plan.kernel[0]);
            let ((sums, nth), mut total) = (self.of_slab(sums, slab), Scratch::<F>::zeroed(&[row_len])?);
            sums.iter().for_each(|sums| add(&mut total, &sums.weight[nth * self.weight_len() + row * row_len..]));
            let unit = slab % slabs.per_group() / slabs.per_unit;
            let target = weight.claim([slab / slabs.per_group(), unit, slab % slabs.per_unit, row]).select(1, 0);
            copy(View::with_strides(&total, target.shape(), &[1, self.filter_pitch, row_len, tap])?, target);
            Ok(())
        })
    }
}

pub(super) fn sum_bias<F: Real>(tiling: &Tiling, grad_output: View, bias: ViewMut) -> Result<()> {
    let (filters, vectors) = (bias.shape()[0], bias.shape()[0].div_ceil(LANES));
    let runs = ENOUGH_TASKS.div_ceil(vectors).min(tiling.len());
    let sums = executor::map(runs * vectors, grad_output.layout().len(), |task| {
        let (run, first) = (task / vectors, task % vectors * LANES);
        let (own, mut totals) = (first..filters.min(first + LANES), [0.0; LANES]);
        let mut pixels = Scratch::<F>::zeroed(&[tiling.capacity(), LANES])?;
        for tile in (run * tiling.len() / runs..(run + 1) * tiling.len() / runs).map(|index| tiling.tile(index)) {
            let (shape, strides) = tile.axes(own.len(), 1, LANES);
            copy(tile.of(grad_output, own.clone()), ViewMut::with_strides(&mut pixels, &shape, &strides)?);
            dispatch!(_simd => for pixel in &pixels.as_chunks::<LANES>().0[..tile.pixels()] {
                for lane in 0..LANES {
                    totals[lane] += pixel[lane].to_f64();
                }
            });
        }
        Ok(totals)
    })?;
    let mut totals = Scratch::<f64>::zeroed(&[filters])?;
    sums.chunks(vectors).for_each(|run| add(&mut totals, run.as_flattened()));
    copy(View::new(&totals, &[filters])?, bias);
    Ok(())
}
