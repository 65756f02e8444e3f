//! The value's gradient for many queries. A task sums one head of one image in a dense array of its own.
//!
//! With more threads than that, a task has only some of the levels, or a band of a large one. No pixel's order of terms
//! depends on it.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::ops::ms_deform_attn::channels::{Run, for_each_run};
use crate::ops::ms_deform_attn::corners::parts;
use crate::ops::ms_deform_attn::rows::Rows;
use crate::ops::ms_deform_attn::sampler::{Block, Sampler};
use crate::ops::ms_deform_attn::{MsDeformAttnInputs, Plan};
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// Operands that are converted at once, if they must be. They fit L2.
const BLOCK_ELEMENTS: usize = 1 << 16;

/// What a task has of a head.
struct Part {
    levels: Range<usize>,
    /// Counted from the first of those levels.
    pixels: Range<usize>,
    is_band: bool,
}

pub(super) fn run<F: Real>(plan: &Plan, inputs: &MsDeformAttnInputs, grad_output: View, target: ViewMut) -> Result<()> {
    let (maps, levels) = (plan.images * plan.heads, plan.shapes.len());
    let map_threads = (executor::threads() / maps).max(1);
    let groups = map_threads.min(levels);
    let (mut parts, mut rest) = (memory::with_capacity(groups + map_threads)?, target.swap_axes(1, 2));
    for group in 0..groups {
        let levels = group * levels / groups..(group + 1) * levels / groups;
        let count: usize = plan.shapes[levels.clone()].iter().map(|[height, width]| height * width).sum();
        // Every band places all samples of its levels, so there are no more than its share of the threads.
        let bands = (count * map_threads / plan.pixels).clamp(1, count);
        for band in 0..bands {
            let own;
            let pixels = band * count / bands..(band + 1) * count / bands;
            (own, rest) = rest.split_at(2, pixels.len());
            parts.push((Part { levels: levels.clone(), pixels, is_band: bands > 1 }, Tiles::new(own, [1, 1])?));
        }
    }
    let cycles = inputs.attention_weights.layout().len().saturating_mul(plan.channels + 20);
    executor::for_each(0..parts.len() * maps, cycles.saturating_add(inputs.value.layout().len()), |task| {
        let ((part, tiles), image, head) = (&parts[task / maps], task % maps / plan.heads, task % plan.heads);
        let target = tiles.claim([image, head]).select(0, 0).select(0, 0);
        sum_part::<F>(plan, inputs, grad_output, ([image, head], part), target)
    })
}

/// `target` is `[pixels of the part, D]`.
fn sum_part<F: Real>(
    plan: &Plan,
    inputs: &MsDeformAttnInputs,
    grad_output: View,
    ([image, head], part): ([usize; 2], &Part),
    target: ViewMut,
) -> Result<()> {
    let depth = plan.depth();
    // Each corner has one more pixel for what falls outside, so that those additions do not wait for each other.
    let mut sums = Scratch::<F>::zeroed(&[part.pixels.len() + 4, depth])?;
    let step = BLOCK_ELEMENTS.div_ceil(3 * plan.points + depth);
    for start in (0..plan.queries).step_by(step) {
        let queries = start..plan.queries.min(start + step);
        let block = Block { image, queries, heads: head..head + 1, levels: part.levels.clone() };
        let (mut sampler, grads) =
            (Sampler::<F>::new(plan, inputs, &block)?, Rows::padded(block.of(grad_output), depth)?);
        let (points, sums) = (sampler.query_samples, &mut sums[..]);
        dispatch!(simd => for queries in sampler.passes() {
            sampler.place(simd, queries.clone(), true, None);
            let (pixels, weights) = (sampler.pixels(), sampler.weights());
            for (row, query) in queries.enumerate() {
                let (samples, grad) = (row * points..(row + 1) * points, grads.starting_at(query));
                let corners = (parts(pixels, samples.clone()), parts(weights, samples));
                for_each_run!(depth, |first, N| {
                    scatter(simd, corners, Run::<_, F, N>::load(simd, &grad[first..]), &mut sums[first..], (part, depth))
                });
            }
        });
    }
    copy(View::with_strides(&sums, target.shape(), &[depth, 1])?, target);
    Ok(())
}

/// Spreads a query's gradient over the corners of its samples.
#[inline(always)]
fn scatter<S: Simd, F: Real, const N: usize>(
    simd: S,
    (pixels, weights): ([&[u32]; 4], [&[F]; 4]),
    grad: Run<S, F, N>,
    sums: &mut [F],
    (part, depth): (&Part, usize),
) {
    let (start, count, is_band) = (part.pixels.start as u32, part.pixels.len(), part.is_band);
    for sample in 0..pixels[0].len() {
        let mut own = [0; 4];
        for corner in 0..4 {
            own[corner] = pixels[corner][sample].wrapping_sub(start) as usize;
        }
        if is_band && own[0].min(own[1]).min(own[2].min(own[3])) >= count {
            continue;
        }
        for corner in 0..4 {
            let sum = &mut sums[own[corner].min(count + corner) * depth..][..N];
            Run::load(simd, sum).plus_scaled(simd, weights[corner][sample], grad).store(sum);
        }
    }
}
