//! The forward pass for many queries, on copies of single heads whose levels have a border of zeros.
//!
//! There the two pixels of a row are always adjacent, so a sample needs two indices in place of four addresses.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::channels::{Run, for_each_run};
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
    blocks::for_each_with(plan, None, copy, [Some(output)], |(first_map, maps), block, [output]| {
        let map = &maps[(block.image * plan.heads + block.heads.start - first_map) * pixels * depth..];
        let mut output = StagedRows::padded(output.expect("it was given"), depth)?;
        let mut sampler = Sampler::<T::Real, true>::new(plan, inputs, block)?;
        dispatch!(simd => for queries in sampler.passes() {
            sampler.place(simd, queries.clone(), false, None);
            for row in 0..queries.len() {
                let (samples, sums) = (row * points..(row + 1) * points, output.next());
                let ([upper, lower, ..], weights) = (parts(sampler.pixels(), samples.clone()), parts(sampler.weights(), samples));
                for_each_run!(depth, |first, N| {
                    sum::<_, T, N>(simd, (&map[first..], depth), [upper, lower], weights).store(&mut sums[first..])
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

/// `rows` says where each sample's upper and lower pair of pixels starts. The order of terms is that of `forward`.
#[inline(always)]
fn sum<S: Simd, T: Stored, const N: usize>(
    simd: S,
    (map, depth): (&[T], usize),
    rows: [&[u32]; 2],
    weights: [&[T::Real]; 4],
) -> Run<S, T::Real, N> {
    let mut sums = [Run::zero(simd); 2];
    // With both of one length, a single comparison serves the two pixels of a row.
    let (lefts, rights) = (&map[..map.len() - depth], &map[depth..]);
    for sample in 0..weights[0].len() {
        for row in 0..2 {
            let at = rows[row][sample] as usize;
            for (column, pixels) in [lefts, rights].into_iter().enumerate() {
                let pixel = Run::widen(simd, &pixels[at..at + N].as_chunks().0[0]);
                sums[row] = sums[row].plus_scaled(simd, weights[2 * row + column][sample], pixel);
            }
        }
    }
    sums[0].plus(sums[1])
}
