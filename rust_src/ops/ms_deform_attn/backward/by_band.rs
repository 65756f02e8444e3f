//! The value's gradient for few queries, where the work is mostly to write it.
//!
//! The corners of all samples are first sorted into bands of pixels. A task then clears a band, with all of its heads,
//! and adds the band's terms while it is in cache. So the result is written once, from start to end.

use crate::cpu::bilinear::OCTET;
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::ops::ms_deform_attn::channels::{Run, for_each_run};
use crate::ops::ms_deform_attn::sampler::{Block, Sampler};
use crate::ops::ms_deform_attn::{MsDeformAttnInputs, Plan};
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// A band's sums fit L2.
const BAND_ELEMENTS: usize = 1 << 15;
/// The terms of the images that are sorted together.
const SORTED_BYTES: usize = 16 << 20;
/// Samples that one task sorts.
const LIST_SAMPLES: usize = 2048;

/// One corner of a sample: it adds `weight` times a row of the output's gradient to a head of a pixel.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
struct Term<F> {
    /// The pixel within its band, and the head.
    target: u32,
    /// The query within its image, and the head.
    source: u32,
    weight: F,
}

/// How an image's terms are held: in `lists` of `list_queries`, each sorted into `bands` of `1 << band_shift` pixels.
#[derive(Clone, Copy)]
struct Cut {
    list_queries: usize,
    lists: usize,
    list_terms: usize,
    band_shift: u32,
    bands: usize,
}

impl Cut {
    fn new(plan: &Plan) -> Self {
        let query_samples = plan.heads * plan.points;
        let list_queries = LIST_SAMPLES.div_ceil(query_samples).min(plan.queries);
        let band_shift = BAND_ELEMENTS.div_ceil(plan.heads * plan.channels).ilog2();
        let (lists, bands) = (plan.queries.div_ceil(list_queries), plan.pixels.div_ceil(1 << band_shift));
        Self { list_queries, lists, list_terms: (list_queries * query_samples).saturating_mul(4), band_shift, bands }
    }

    fn image_bytes<F>(&self) -> usize {
        let list_bytes = self.list_terms.saturating_mul(size_of::<Term<F>>());
        self.lists.saturating_mul(list_bytes.saturating_add((self.bands + 2) * size_of::<u32>()))
    }
}

/// Whether sorting the terms costs less than a dense array for each head would.
pub(super) fn suits<F>(plan: &Plan) -> bool {
    let can_be_numbered = u32::try_from(plan.queries.saturating_mul(plan.heads)).is_ok();
    let has_few_samples = (1..=plan.pixels / 2).contains(&(plan.queries * plan.points));
    // The terms of very few samples are smaller than the result.
    can_be_numbered && has_few_samples && (plan.reads_few_pixels() || Cut::new(plan).image_bytes::<F>() <= SORTED_BYTES)
}

pub(super) fn run<F: Real>(plan: &Plan, inputs: &MsDeformAttnInputs, grad_output: View, target: ViewMut) -> Result<()> {
    let cut = Cut::new(plan);
    let tiles = Tiles::new(target, [1, 1 << cut.band_shift])?;
    let step = (SORTED_BYTES / cut.image_bytes::<F>()).clamp(1, plan.images);
    for first in (0..plan.images).step_by(step) {
        let images = step.min(plan.images - first);
        let mut terms = Scratch::<Term<F>>::new(&[images, cut.lists, cut.list_terms])?;
        let mut starts = Scratch::<u32>::new(&[images, cut.lists, cut.bands + 2])?;
        let cycles = terms.len() * 10;
        let lists = terms.chunks_exact_mut(cut.list_terms).zip(starts.chunks_exact_mut(cut.bands + 2));
        executor::for_each(lists.enumerate(), cycles, |(list, (terms, starts))| {
            let (image, start) = (first + list / cut.lists, list % cut.lists * cut.list_queries);
            let queries = start..plan.queries.min(start + cut.list_queries);
            let block = Block { image, queries, heads: 0..plan.heads, levels: 0..plan.shapes.len() };
            sort(plan, inputs, (&block, &cut), terms, starts)
        })?;

        let grads = RowMajor::<F>::of(grad_output.narrow(0, first..first + images))?;
        let cycles = (images * plan.pixels * plan.heads + terms.len()).saturating_mul(plan.channels) / 2;
        executor::for_each(0..images * cut.bands, cycles, |task| {
            let (image, band) = (task / cut.bands, task % cut.bands);
            let grads = &grads[image * plan.queries * plan.heads * plan.channels..];
            let lists = (image * cut.lists..(image + 1) * cut.lists).map(|list| {
                let starts = &starts[list * (cut.bands + 2) + band..];
                &terms[list * cut.list_terms..][starts[0] as usize..starts[1] as usize]
            });
            let mut target = tiles.claim([first + image, band]);
            if let Some(sums) = target.reborrow().into_slice() {
                sum_band(plan.channels, lists, grads, sums);
            } else {
                let mut sums = Scratch::new(target.shape())?;
                sum_band(plan.channels, lists, grads, &mut sums);
                copy(View::new(&sums, target.shape())?, target);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Fills `terms` band by band, and `starts` with where each band starts. The corners off the map are one more band.
fn sort<F: Real>(
    plan: &Plan,
    inputs: &MsDeformAttnInputs,
    (block, cut): (&Block, &Cut),
    terms: &mut [Term<F>],
    starts: &mut [u32],
) -> Result<()> {
    let mut sampler = Sampler::<F>::new(plan, inputs, block)?;
    let samples = block.queries.len() * sampler.query_samples;
    let (mut pixels, mut weights) = (Scratch::<u32>::new(&[4, samples])?, Scratch::<F>::new(&[4, samples])?);
    dispatch!(simd => for queries in sampler.passes() {
        let first = queries.start * sampler.query_samples;
        sampler.place(simd, queries, true, None);
        for (corner, (placed, weighed)) in sampler.pixels().into_iter().zip(sampler.weights()).enumerate() {
            pixels[corner * samples + first..][..placed.len()].copy_from_slice(placed);
            weights[corner * samples + first..][..placed.len()].copy_from_slice(weighed);
        }
    });
    let (Cut { band_shift, bands, .. }, heads, points) = (*cut, plan.heads as u32, plan.points);
    let band_of = |pixel: u32| ((pixel >> band_shift) as usize).min(bands);
    starts.fill(0);
    let (next, pixels, weights) = (&mut starts[1..], &pixels[..], &weights[..]);
    for &pixel in pixels {
        next[band_of(pixel)] += 1;
    }
    let mut total = 0;
    for next in next.iter_mut() {
        total += std::mem::replace(next, total);
    }
    let sources = block.queries.start as u32 * heads..block.queries.end as u32 * heads;
    let rows = pixels.chunks_exact(points).zip(weights.chunks_exact(points));
    for ((pixels, weights), (source, head)) in rows.zip(sources.cycle().zip((0..heads).cycle())) {
        for (&pixel, &weight) in pixels.iter().zip(weights) {
            let (next, target) = (&mut next[band_of(pixel)], (pixel & ((1 << band_shift) - 1)) * heads + head);
            terms[*next as usize] = Term { target, source, weight };
            *next += 1;
        }
    }
    Ok(())
}

/// `sums` are the band's pixels, and `grads` the output's gradient in their image.
fn sum_band<'a, F: Real>(channels: usize, lists: impl Iterator<Item = &'a [Term<F>]>, grads: &[F], sums: &mut [F]) {
    sums.fill(F::ZERO);
    dispatch!(simd => for terms in lists {
        for &Term { target, source, weight } in terms {
            let grad = &grads[source as usize * channels..][..channels];
            let sum = &mut sums[target as usize * channels..][..channels];
            for_each_run!(channels, |first, N| {
                let (grad, sum) = (Run::<_, F, N>::load(simd, &grad[first..]), &mut sum[first..]);
                Run::load(simd, sum).plus_scaled(simd, weight, grad).store(sum)
            });
            for channel in channels - channels % OCTET..channels {
                sum[channel] += weight * grad[channel];
            }
        }
    });
}
