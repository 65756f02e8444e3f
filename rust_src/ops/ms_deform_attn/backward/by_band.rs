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
/// The most that the terms of the images in hand may take.
const SORTED_BYTES: usize = 16 << 20;
/// Samples that one task sorts.
const LIST_SAMPLES: usize = 4096;

/// One corner of a sample: it adds `weight` times a row of the output's gradient to a head of a pixel.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
struct Term<F> {
    pixel: u32,
    /// Within its image.
    query: u32,
    head: u32,
    weight: F,
}

/// How an image's terms are held: in `lists` of `list_queries`, each sorted into `bands` of `1 << band_shift` pixels.
struct Cut {
    list_queries: usize,
    lists: usize,
    list_terms: usize,
    band_shift: u32,
    bands: usize,
}

impl Cut {
    fn new(plan: &Plan) -> Self {
        let query_samples = (plan.heads * plan.points).max(1);
        let list_queries = LIST_SAMPLES.div_ceil(query_samples).min(plan.queries).max(1);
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
    plan.queries * plan.points <= plan.pixels / 2 && Cut::new(plan).image_bytes::<F>() <= SORTED_BYTES
}

pub(super) fn run<F: Real>(plan: &Plan, inputs: &MsDeformAttnInputs, grad_output: View, target: ViewMut) -> Result<()> {
    let cut = Cut::new(plan);
    let tiles = Tiles::new(target, [1, 1 << cut.band_shift])?;
    let step = (SORTED_BYTES / cut.image_bytes::<F>().max(1)).min(plan.images);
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
                sum_band(plan, lists, grads, band << cut.band_shift, sums);
            } else {
                let mut sums = Scratch::new(target.shape())?;
                sum_band(plan, lists, grads, band << cut.band_shift, &mut sums);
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
    let mut unsorted = Scratch::<Term<F>>::new(&[block.queries.len(), sampler.query_samples, 4])?;
    let band_of =
        |term: &Term<F>| if term.pixel == u32::MAX { cut.bands } else { (term.pixel >> cut.band_shift) as usize };
    starts.fill(0);
    let mut samples = unsorted.as_chunks_mut::<4>().0.iter_mut();
    for queries in sampler.passes() {
        dispatch!(simd => sampler.place(simd, queries.clone(), true, None));
        let (pixels, weights, mut sample) = (sampler.pixels(), sampler.weights(), 0);
        for query in queries.map(|query| (block.queries.start + query) as u32) {
            for head in 0..plan.heads as u32 {
                for corners in samples.by_ref().take(plan.points) {
                    for (corner, term) in corners.iter_mut().enumerate() {
                        *term = Term { pixel: pixels[corner][sample], query, head, weight: weights[corner][sample] };
                        starts[band_of(term)] += 1;
                    }
                    sample += 1;
                }
            }
        }
    }
    for band in 1..starts.len() {
        starts[band] += starts[band - 1];
    }
    for term in unsorted.iter().rev() {
        let start = &mut starts[band_of(term)];
        *start -= 1;
        terms[*start as usize] = *term;
    }
    Ok(())
}

/// `sums` are the pixels from `first_pixel` on, and `grads` the output's gradient in their image.
fn sum_band<'a, F: Real>(
    plan: &Plan,
    lists: impl Iterator<Item = &'a [Term<F>]>,
    grads: &[F],
    first_pixel: usize,
    sums: &mut [F],
) {
    let (heads, channels) = (plan.heads, plan.channels);
    sums.fill(F::ZERO);
    dispatch!(simd => for terms in lists {
        for &Term { pixel, query, head, weight } in terms {
            let grad = &grads[(query as usize * heads + head as usize) * channels..][..channels];
            let sum = &mut sums[((pixel as usize - first_pixel) * heads + head as usize) * channels..][..channels];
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
