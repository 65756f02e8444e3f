//! The gradients of locations and weights, from the products of the output's gradient with each sample's corners.

use fearless_simd::prelude::*;

use crate::cpu::bilinear::{Eight, OCTET, Samples, load, splat, sum_each};
use crate::cpu::convert::Stored;
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::ops::ms_deform_attn::channels::{Run, for_each_run};
use crate::ops::ms_deform_attn::corners::Corners;
use crate::ops::ms_deform_attn::rows::{Rows, StagedRows};
use crate::ops::ms_deform_attn::sampler::Sampler;
use crate::ops::ms_deform_attn::{MsDeformAttnInputs, Plan, blocks};
use crate::real::Real;
use crate::tensor::MAX_AXES;
use crate::{Result, View, ViewMut};

/// `targets` are the gradients of locations and of weights.
pub(super) fn run<T: Stored>(
    plan: &Plan,
    inputs: &MsDeformAttnInputs,
    grad_output: View,
    targets: [Option<ViewMut>; 2],
) -> Result<()> {
    if targets.iter().all(Option::is_none) || inputs.attention_weights.layout().len() == 0 {
        return Ok(());
    }
    if plan.channels == 0 {
        for target in targets.into_iter().flatten() {
            copy(
                View::with_strides(&[<T::Real>::ZERO], target.shape(), &[0; MAX_AXES][..target.shape().len()])?,
                target,
            );
        }
        return Ok(());
    }
    let (points, depth) = (plan.points, plan.depth());
    blocks::for_each::<T, _>(plan, inputs.value, targets, |value, block, targets| {
        let [of_locations, of_weights] = targets.map(|target| target.map(StagedRows::<T::Real>::new).transpose());
        let (mut of_locations, mut of_weights) = (of_locations?, of_weights?);
        let grads = Rows::<T::Real>::padded(block.of(grad_output), depth)?;
        let mut sampler = Sampler::<T::Real>::new(plan, inputs, block)?;
        let mut reader = value.reader(plan, block, sampler.pass_queries * sampler.query_samples)?;
        let octets = sampler.sizes().len();
        let mut placed = Scratch::<Samples<T::Real>>::new(&[sampler.pass_queries, octets])?;
        // Four for each sample, and room for the partner of an odd one.
        let mut dots = Scratch::<[Eight<T::Real>; 4]>::new(&[sampler.pass_queries * octets + 1])?;
        dispatch!(simd => for queries in sampler.passes() {
            sampler.place(simd, queries.clone(), true, Some(&mut placed));
            let (corners, mut sample) = (reader.corners(sampler.pixels()), 0);
            bytemuck::fill_zeroes(&mut dots);
            for (row, query) in queries.clone().enumerate() {
                let (grads, dots) = (grads.starting_at(query), dots[row * octets..].as_flattened_mut().as_flattened_mut());
                for head in 0..block.heads.len() {
                    let (corners, dots) = (corners.of(sample..sample + points), &mut dots[4 * head * points..]);
                    for_each_run!(depth, |first, N| {
                        let grad = Run::<_, _, N>::load(simd, &grads[head * depth + first..]);
                        correlate(simd, (corners, points), first, grad, dots)
                    });
                    sample += points;
                }
            }
            for row in 0..queries.len() {
                let (mut of_locations, mut of_weights) = (next_row(&mut of_locations), next_row(&mut of_weights));
                for (nth, [height, width]) in sampler.sizes().iter().enumerate() {
                    let dots = by_corner(simd, &dots[row * octets + nth]);
                    let [y, x, weight] = placed[row * octets + nth].position_gradients(simd, &dots);
                    if let Some(pairs) = &mut of_locations {
                        let (low, high) = (x * load(simd, width)).interleave(y * load(simd, height));
                        low.store_slice(&mut pairs[2 * nth * OCTET..][..OCTET]);
                        high.store_slice(&mut pairs[(2 * nth + 1) * OCTET..][..OCTET]);
                    }
                    if let Some(weights) = &mut of_weights {
                        weight.store_slice(&mut weights[nth * OCTET..][..OCTET]);
                    }
                }
            }
        });
        [of_locations, of_weights].iter_mut().flatten().for_each(StagedRows::flush);
        Ok(())
    })
}

#[inline(always)]
fn next_row<'a, F: Real>(rows: &'a mut Option<StagedRows<F>>) -> Option<&'a mut [F]> {
    Some(rows.as_mut()?.next())
}

/// Adds to `dots` the products of `grad` with each corner of each sample. Two samples' sums make one octet.
#[inline(always)]
fn correlate<S: Simd, T: Stored, const N: usize>(
    simd: S,
    (corners, samples): (Corners<T>, usize),
    first: usize,
    grad: Run<S, T::Real, N>,
    dots: &mut [T::Real],
) {
    for (pair, dots) in dots.as_chunks_mut().0[..samples.div_ceil(2)].iter_mut().enumerate() {
        let mut sums = [splat(simd, <T::Real>::ZERO); OCTET];
        for (corner, sum) in sums[..4].iter_mut().enumerate() {
            *sum = Run::widen(simd, corners.read(corner, 2 * pair, first)).partial_dot(simd, grad);
        }
        if 2 * pair + 1 < samples {
            for corner in 0..4 {
                sums[4 + corner] = Run::widen(simd, corners.read(corner, 2 * pair + 1, first)).partial_dot(simd, grad);
            }
        }
        (sum_each::<S, T::Real>(sums) + load(simd, dots)).store_slice(dots);
    }
}

/// Turns four numbers for each of eight samples into eight for each corner.
#[inline(always)]
fn by_corner<S: Simd, F: Real>(simd: S, dots: &[Eight<F>; 4]) -> [Eight<F>; 4] {
    let early = load(simd, &dots[0]).deinterleave(load(simd, &dots[1]));
    let late = load(simd, &dots[2]).deinterleave(load(simd, &dots[3]));
    let (left, right, mut corners) = (early.0.deinterleave(late.0), early.1.deinterleave(late.1), *dots);
    for (corner, octet) in corners.iter_mut().zip([left.0, right.0, left.1, right.1]) {
        octet.store_slice(corner);
    }
    corners
}
