//! The forward pass for many queries, on copies of single heads whose levels have a border of zeros.
//!
//! There the two pixels of a row are always adjacent, so a sample needs two indices in place of four addresses.

use std::ops::Range;

use super::channels::{for_each_run, sum};
use super::corners::parts;
use super::rows::StagedRows;
use super::sampler::Sampler;
use super::value::COPIED_ELEMENTS;
use super::{MsDeformAttnInputs, Plan, blocks};
use crate::cpu::bilinear::Bordered;
use crate::cpu::convert::Stored;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::{Result, View, ViewMut};

pub(super) fn suits(plan: &Plan) -> bool {
    plan.rereads_pixels() && bordered_pixels(plan).saturating_mul(plan.depth()) <= i32::MAX as usize
}

fn levels(plan: &Plan) -> impl Iterator<Item = Bordered> {
    plan.shapes.iter().map(|&[height, width]| Bordered { height, width })
}

fn bordered_pixels(plan: &Plan) -> usize {
    levels(plan).map(Bordered::len).fold(0, usize::saturating_add)
}

/// `output` is `[B, Q, heads, D]`.
pub(super) fn run<T: Stored>(plan: &Plan, inputs: &MsDeformAttnInputs, output: ViewMut) -> Result<()> {
    let (points, depth, pixels) = (plan.points, plan.depth(), bordered_pixels(plan));
    let copy = |maps: Range<usize>, _| Ok((maps.start, copy::<T>(plan, inputs.value, maps)?));
    blocks::for_each_with(plan, None, (pixels, copy), [Some(output)], |(first_map, maps), block, [output]| {
        let map = &maps[(block.image * plan.heads + block.heads.start - first_map) * pixels * depth..];
        let mut output = StagedRows::padded(output.expect("it was given"), depth)?;
        let mut sampler = Sampler::<T::Real, true>::new(plan, inputs, block)?;
        dispatch!(simd => for queries in sampler.passes() {
            sampler.place(simd, queries.clone(), false, None);
            for row in 0..queries.len() {
                let (samples, sums) = (row * points..(row + 1) * points, output.next());
                let ([upper, lower, ..], weights) = (parts(sampler.pixels(), samples.clone()), parts(sampler.weights(), samples));
                for_each_run!(depth, |first, N| {
                    // With both of one length, a single comparison serves the two pixels of a row.
                    let columns = [&map[first..map.len() - depth], &map[first + depth..]];
                    let pixel = |corner: usize, sample: usize| {
                        let at = [upper, lower][corner / 2][sample] as usize;
                        &columns[corner % 2][at..at + N].as_chunks().0[0]
                    };
                    sum::<_, T, N>(simd, weights, pixel).store(&mut sums[first..])
                });
            }
        });
        output.flush();
        Ok(())
    })
}

/// Copies these `maps`, each of which is a head of an image.
fn copy<T: Stored>(plan: &Plan, value: View, maps: Range<usize>) -> Result<Scratch<T>> {
    let depth = plan.depth();
    let mut copies = Scratch::new(&[maps.len(), bordered_pixels(plan), depth])?;
    let (cycles, mut rest) = (copies.len(), &mut copies[..]);
    let mut bands = Vec::new();
    for map in maps {
        let (head, mut start) = (value.select(0, map / plan.heads).select(1, map % plan.heads).swap_axes(0, 1), 0);
        for level in levels(plan) {
            let (own, pixels) = (rest.split_off_mut(..level.len() * depth), start..start + level.height * level.width);
            start = pixels.end;
            let source = head.narrow(1, pixels).split(1, level.height, level.width);
            let rows = COPIED_ELEMENTS.div_ceil(level.pitch() * depth);
            for (nth, band) in own.expect("all levels fit").chunks_mut(rows * level.pitch() * depth).enumerate() {
                memory::push(&mut bands, (level, source, band, nth * rows))?;
            }
        }
    }
    executor::for_each(bands, cycles, |(level, source, band, first_row)| level.fill(source, band, first_row, depth))?;
    Ok(copies)
}
