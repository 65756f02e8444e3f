//! Deformable attention on the CPU, in one pass.
//!
//! A task has some queries of one image, in one head or all. A row is one head of one query: its points are placed a vector at a time,
//! and then its channels are summed in registers.

use fearless_simd::prelude::*;

use super::sampler::{PASS_SAMPLES, Sampler, for_each_run};
use super::value::Value;
use super::{MsDeformAttnInputs, Plan};
use crate::cpu::bilinear::{ChannelRun, Eight, OCTET, Unbordered, splat};
use crate::cpu::convert::Stored;
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// Samples times octets in a task: some tens of microseconds.
const TASK_WORK: usize = 8192;

/// `output` is `[B, Q, heads, D]`.
pub(super) fn run<'a, T: Stored>(plan: &Plan, inputs: &MsDeformAttnInputs<'a>, output: ViewMut) -> Result<()> {
    if output.layout().len() == 0 {
        return Ok(());
    }
    let (by_head, points, octets) = (plan.rereads_pixels(), plan.points, plan.channels.div_ceil(OCTET));
    let (value, sampler) = (Value::<T>::new(plan, inputs.value, by_head)?, Sampler::<T::Real>::new(plan)?);
    // With one head at a time, the pixels around neighbouring queries stay in L2.
    let (heads, head_tasks) = if by_head { (1, plan.heads) } else { (plan.heads, 1) };
    let query_work = (heads * points.max(1)).saturating_mul(octets);
    let task_queries = (TASK_WORK * head_tasks.min(8)).div_ceil(query_work);
    let (query_tasks, pass_rows) = (plan.queries.div_ceil(task_queries), PASS_SAMPLES.div_ceil(points.max(1)));
    let tiles = Tiles::new(output, [1, task_queries, heads])?;
    let cycles = (plan.images * plan.queries * head_tasks).saturating_mul(query_work).saturating_mul(10);
    executor::for_each(0..plan.images * head_tasks * query_tasks, cycles, |task| {
        let (image, first_head, nth) =
            (task / query_tasks / head_tasks, task / query_tasks % head_tasks, task % query_tasks);
        let queries = nth * task_queries..plan.queries.min((nth + 1) * task_queries);
        let read = |view: View<'a>| {
            RowMajor::<T::Real>::of(
                view.select(0, image).narrow(0, queries.clone()).narrow(1, first_head..first_head + heads),
            )
        };
        let (locations, weights) = (read(inputs.sampling_locations)?, read(inputs.attention_weights)?);
        let mut placed = Scratch::<Unbordered<T::Real>>::new(&[(pass_rows * points).div_ceil(OCTET)])?;
        let mut gathered = value.gathered(plan, placed.len())?;
        let mut sums = Scratch::<Eight<T::Real>>::new(&[queries.len(), heads, octets])?;
        dispatch!(simd => {
            let mut head = 0;
            for (pass, sums) in sums.chunks_mut(pass_rows * octets).enumerate() {
                let (first, count) = (pass * pass_rows * points, sums.len() / octets * points);
                sampler.place(simd, [&locations[2 * first..][..2 * count], &weights[first..][..count]], false, &mut placed);
                for (row, sums) in sums.chunks_exact_mut(octets).enumerate() {
                    let samples = row * points..(row + 1) * points;
                    let (placed, pixels) = value.read(plan, [image, first_head + head], (&placed, samples.clone()), &mut gathered);
                    for_each_run!(octets, |octet, N| {
                        sum::<_, T, N>(simd, placed, samples.clone(), pixels.run(octet), &mut sums[octet..])
                    });
                    head = if head + 1 == heads { 0 } else { head + 1 };
                }
            }
        });
        let sums = View::new(sums.as_flattened(), &[1, queries.len(), heads, octets * OCTET])?;
        copy(sums.narrow(3, 0..plan.channels), tiles.claim([image, nth, first_head]));
        Ok(())
    })
}

#[inline(always)]
fn sum<S: Simd, T: Stored, const N: usize>(
    simd: S,
    placed: &[Unbordered<T::Real>],
    samples: std::ops::Range<usize>,
    run: ChannelRun<T, N>,
    target: &mut [Eight<T::Real>],
) {
    // Upper and lower corners have sums of their own, so that additions do not wait for each other.
    let mut sums = [[splat(simd, <T::Real>::ZERO); N]; 2];
    for sample in samples {
        let (placed, lane) = (&placed[sample / OCTET], sample % OCTET);
        for corner in 0..4 {
            let (weight, pixel) = (placed.weight(simd, corner, lane), run.at(placed.pixel(corner, lane)));
            for (sum, channels) in sums[corner / 2].iter_mut().zip(pixel) {
                *sum = T::load(simd, channels).mul_add(weight, *sum);
            }
        }
    }
    for (octet, target) in target[..N].iter_mut().enumerate() {
        (sums[0][octet] + sums[1][octet]).store_slice(target);
    }
}
