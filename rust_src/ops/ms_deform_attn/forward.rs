//! Deformable attention on the CPU.
//!
//! The samples of a few queries are placed a vector at a time. Then each head's channels are summed in registers.

use super::channels::{for_each_run, sum};
use super::corners::parts;
use super::rows::StagedRows;
use super::sampler::Sampler;
use super::{MsDeformAttnInputs, Plan, blocks, bordered};
use crate::cpu::convert::Stored;
use crate::cpu::simd::dispatch;
use crate::{Result, ViewMut};

/// `output` is `[B, Q, heads, D]`.
pub(super) fn run<T: Stored>(plan: &Plan, inputs: &MsDeformAttnInputs, output: ViewMut) -> Result<()> {
    if output.layout().len() == 0 {
        return Ok(());
    }
    if bordered::suits(plan) {
        return bordered::run::<T>(plan, inputs, output);
    }
    let (points, depth) = (plan.points, plan.depth());
    blocks::for_each::<T, _>(plan, inputs.value, [Some(output)], |value, block, [output]| {
        let mut output = StagedRows::padded(output.expect("it was given"), depth)?;
        let mut sampler = Sampler::<T::Real>::new(plan, inputs, block)?;
        let mut reader = value.reader(plan, block, sampler.pass_queries * sampler.query_samples)?;
        dispatch!(simd => for queries in sampler.passes() {
            sampler.place(simd, queries.clone(), false, None);
            let (corners, weights, mut sample) = (reader.corners(sampler.pixels()), sampler.weights(), 0);
            for _ in queries {
                let sums = output.next();
                for head in 0..block.heads.len() {
                    let samples = sample..sample + points;
                    let (corners, weights) = (corners.of(samples.clone()), parts(weights, samples));
                    for_each_run!(depth, |first, N| {
                        let pixel = |corner, sample| corners.read(corner, sample, first);
                        sum::<_, T, N>(simd, weights, pixel).store(&mut sums[head * depth + first..])
                    });
                    sample += points;
                }
            }
        });
        output.flush();
        Ok(())
    })
}
