//! The second round of the backward pass: adds up the tasks' sums in a fixed order, and writes the gradients.

use super::super::tiling::Tiling;
use super::{Backward, Sums, add};
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};

impl<F: Real> Backward<'_, F> {
    pub(super) fn write_positions(
        &self,
        sums: &[Sums<F>],
        offset: Option<ViewMut>,
        mask: Option<ViewMut>,
    ) -> Result<()> {
        let Self { plan, tiling, .. } = self;
        let (taps, [.., len], [images, rows, columns]) = (plan.taps(), self.lens(), tiling.size);
        let cut = |target, kinds: usize| Tiles::new(target, [images, kinds * taps, rows, columns]);
        let targets = [
            (offset.map(|offset| cut(offset, 2)).transpose()?, 0..2),
            (mask.map(|mask| cut(mask, 1)).transpose()?, 2..3),
        ];
        let per_group = self.bundles.len() / plan.offset_groups;
        let tasks = if self.wants_positions { tiling.len() * plan.offset_groups } else { 0 };
        executor::for_each(0..tasks, tasks * per_group * len, |task| {
            let (group, index) = (task / tiling.len(), task % tiling.len());
            let (tile, share) = (tiling.tile(index), self.shares.partition_point(|share| share.end <= index));
            let mut total = Scratch::<F>::zeroed(&[len])?;
            for bundle in group * per_group..(group + 1) * per_group {
                add(
                    &mut total,
                    &sums[bundle * self.shares.len() + share].positions[(index - self.shares[share].start) * len..],
                );
            }
            let (shape, strides) = tile.axes(3 * taps, tiling.capacity(), 1);
            let total = View::with_strides(&total, &shape, &strides)?.split(1, taps, 3);
            let [image, row, column] = tile.position;
            for (target, kinds) in &targets {
                if let Some(target) = target {
                    copy(
                        total.narrow(2, kinds.clone()),
                        target.claim([image, group, row, column]).split(1, taps, kinds.len()),
                    );
                }
            }
            Ok(())
        })
    }

    pub(super) fn write_input_and_weight(
        &self,
        sums: &mut [Sums<F>],
        input: Option<ViewMut>,
        weight: Option<ViewMut>,
    ) -> Result<()> {
        let Self { plan, slabs, .. } = self;
        let ([map_len, weight_len, _], depth) = (self.lens(), slabs.depth);
        let input = input
            .map(|input| Tiles::new(input.split(1, plan.channels / slabs.unit, slabs.unit), [1, 1, depth]))
            .transpose()?;
        let weight = weight
            .map(|weight| {
                let weight = if plan.is_depthwise() { weight.permute([1, 0, 2, 3]) } else { weight };
                Tiles::new(
                    weight.split(1, slabs.per_group() / slabs.per_unit, slabs.unit),
                    [slabs.group_filters, 1, depth],
                )
            })
            .transpose()?;

        let cycles = sums.iter().map(|sums| sums.input.len() + sums.weight.len()).sum();
        executor::for_each(
            self.bundles.iter().zip(sums.chunks_exact_mut(self.shares.len())),
            cycles,
            |(bundle, sums)| {
                for (nth, slab) in bundle.clone().enumerate() {
                    let within = slab % slabs.per_unit;
                    if let Some(weight) = &weight {
                        let (first, others) = sums.split_first_mut().expect("there is a share");
                        let total = &mut first.weight[nth * weight_len..][..weight_len];
                        others.iter().for_each(|other| add(total, &other.weight[nth * weight_len..]));
                        let target = weight
                            .claim([slab / slabs.per_group(), slab % slabs.per_group() / slabs.per_unit, within])
                            .select(1, 0);
                        let tap = depth * self.filter_pitch;
                        copy(
                            View::with_strides(
                                total,
                                target.shape(),
                                &[1, self.filter_pitch, plan.kernel[1] * tap, tap],
                            )?,
                            target,
                        );
                    }
                    let Some(input) = &input else { continue };
                    // An image that several shares have is carried forward to the last of them.
                    for share in 0..sums.len() {
                        let images = self.images(share);
                        for image in images.clone() {
                            let (own, later) = sums[share..].split_first_mut().expect("the share exists");
                            let map = &own.input[(nth * images.len() + image - images.start) * map_len..][..map_len];
                            let next = later.first_mut().map(|next| (next, self.images(share + 1)));
                            if let Some((next, images)) = next.filter(|(_, images)| images.contains(&image)) {
                                add(
                                    &mut next.input[(nth * images.len() + image - images.start) * map_len..][..map_len],
                                    map,
                                );
                            } else {
                                plan.map.drain(
                                    map,
                                    depth,
                                    input.claim([image, slab / slabs.per_unit, within]).select(1, 0).select(0, 0),
                                )?;
                            }
                        }
                    }
                }
                Ok(())
            },
        )
    }
}

pub(super) fn sum_bias<F: Real>(tiling: &Tiling, grad_output: View, bias: ViewMut) -> Result<()> {
    let (filters, bias) = (bias.shape()[0], Tiles::new(bias, [LANES])?);
    executor::for_each(0..filters.div_ceil(LANES), grad_output.layout().len(), |task| {
        let filters = task * LANES..filters.min((task + 1) * LANES);
        let mut pixels = Scratch::<F>::zeroed(&[tiling.capacity(), LANES])?;
        let mut totals = [0.0; LANES];
        for tile in (0..tiling.len()).map(|index| tiling.tile(index)) {
            let (shape, strides) = tile.axes(filters.len(), 1, LANES);
            copy(tile.of(grad_output, filters.clone()), ViewMut::with_strides(&mut pixels, &shape, &strides)?);
            dispatch!(_simd => for pixel in &pixels.as_chunks::<LANES>().0[..tile.pixels()] {
                for lane in 0..LANES {
                    totals[lane] += pixel[lane].to_f64();
                }
            });
        }
        copy(View::new(&totals[..filters.len()], &[filters.len()])?, bias.claim([task]));
        Ok(())
    })
}
