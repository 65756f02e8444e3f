//! The gradients of deformable attention on the CPU.
//!
//! A task has one head of one image, and so owns that part of every gradient. It adds up the value's in query order,
//! in a dense array of its own.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::sampler::{PASS_SAMPLES, Sampler, for_each_run};
use super::value::Value;
use super::{MsDeformAttnGradients, MsDeformAttnInputs, Plan};
use crate::cpu::bilinear::{ChannelRun, Eight, OCTET, Unbordered, load, splat};
use crate::cpu::convert::Stored;
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// Passes whose operands are copied in, and whose results are copied out, together.
const CHUNK_PASSES: usize = 8;
/// The largest head that a task copies.
const DENSE_HEAD_BYTES: usize = 16 << 20;

/// `grad_output` is `[B, Q, heads, D]`.
pub(super) fn run<T: Stored>(
    plan: &Plan,
    inputs: &MsDeformAttnInputs,
    grad_output: View,
    gradients: MsDeformAttnGradients,
) -> Result<()> {
    let by_head =
        |gradient: Option<_>| gradient.map(|view: ViewMut| Tiles::new(view.swap_axes(1, 2), [1, 1])).transpose();
    let MsDeformAttnGradients { value, sampling_locations, attention_weights } = gradients;
    let targets = [by_head(value)?, by_head(sampling_locations)?, by_head(attention_weights)?];
    if targets.iter().all(Option::is_none) {
        return Ok(());
    }
    let wants_positions = targets[1].is_some() || targets[2].is_some();
    let value =
        (wants_positions && plan.channels > 0).then(|| Value::<T>::new(plan, inputs.value, false)).transpose()?;
    let job = Job { plan, inputs, grad_output, value, sampler: Sampler::new(plan)? };
    let cycles = inputs.attention_weights.layout().len().saturating_mul(plan.channels + 20);
    executor::for_each(0..plan.images * plan.heads, cycles.saturating_add(inputs.value.layout().len()), |task| {
        let (image, head) = (task / plan.heads, task % plan.heads);
        let own = targets.each_ref().map(|tiles| Some(tiles.as_ref()?.claim([image, head]).select(0, 0).select(0, 0)));
        job.run_head(image, head, own)
    })
}

struct Job<'a, T: Stored> {
    plan: &'a Plan,
    inputs: &'a MsDeformAttnInputs<'a>,
    grad_output: View<'a>,
    /// Only the gradients of locations and weights read it.
    value: Option<Value<'a, T>>,
    sampler: Sampler<T::Real>,
}

impl<T: Stored> Job<'_, T> {
    fn run_head(&self, image: usize, head: usize, targets: [Option<ViewMut>; 3]) -> Result<()> {
        let [grad_value, mut grad_locations, mut grad_weights] = targets;
        let (&Plan { pixels, channels, queries, points, .. }, inputs) = (self.plan, self.inputs);
        let (octets, pass_rows) = (channels.div_ceil(OCTET), PASS_SAMPLES.div_ceil(points.max(1)));
        let (depth, chunk_rows, pass_octets) =
            (octets * OCTET, CHUNK_PASSES * pass_rows, (pass_rows * points).div_ceil(OCTET));
        let of_head = |view| View::select(view, 0, image).select(1, head);

        let dense = self.dense_head(of_head(inputs.value))?;
        let dense = dense.map(|head| Value::Copied(head, [0, depth, 0]));
        let value = dense.as_ref().or(self.value.as_ref());
        let mut gathered = value.map(|value| value.gathered(self.plan, pass_octets)).transpose()?.flatten();
        // Padding pays for vector additions, unless hardly any are made.
        let pitch = if self.plan.reads_few_pixels() { channels } else { depth };
        // One more pixel takes what falls outside.
        let mut sums = grad_value.is_some().then(|| Scratch::<T::Real>::zeroed(&[pixels + 1, pitch])).transpose()?;
        let mut grads = Scratch::<Eight<T::Real>>::zeroed(&[chunk_rows, octets])?;
        let mut placed = Scratch::<Unbordered<T::Real>>::new(&[pass_octets])?;
        let mut dots = Scratch::<[Eight<T::Real>; 4]>::new(&[pass_octets])?;
        let mut of_locations = Scratch::<[T::Real; 2]>::new(&[chunk_rows * points + OCTET])?;
        let mut of_weights = Scratch::<T::Real>::new(&[chunk_rows * points + OCTET])?;

        for start in (0..queries).step_by(chunk_rows) {
            let chunk = start..queries.min(start + chunk_rows);
            let (rows, read) = (chunk.len(), |view| of_head(view).narrow(0, chunk.clone()));
            let locations = RowMajor::<T::Real>::of(read(inputs.sampling_locations))?;
            let weights = RowMajor::<T::Real>::of(read(inputs.attention_weights))?;
            let padded = ViewMut::new(grads.as_flattened_mut(), &[chunk_rows, depth])?;
            copy(read(self.grad_output), padded.narrow(0, 0..rows).narrow(1, 0..channels));
            dispatch!(simd => for first_row in (0..rows).step_by(pass_rows) {
                let (first, count) = (first_row * points, pass_rows.min(rows - first_row) * points);
                let operands = [&locations[2 * first..][..2 * count], &weights[first..][..count]];
                self.sampler.place(simd, operands, true, &mut placed);
                bytemuck::fill_zeroes(&mut dots);
                for row in 0..pass_rows.min(rows - first_row) {
                    let (samples, grad) = (row * points..(row + 1) * points, &grads[(first_row + row) * octets..]);
                    let value = value.map(#[inline(always)] |value| value.read(self.plan, [image, head], (&placed, samples.clone()), &mut gathered));
                    if let Some(sums) = sums.as_mut().filter(|_| pitch < depth) {
                        scatter_unpadded(&placed, samples.clone(), &grad.as_flattened()[..channels], sums, pixels);
                    }
                    for_each_run!(octets, |octet, N| {
                        let grad = load_run::<_, _, N>(simd, &grad[octet..]);
                        if let Some((placed, value)) = value {
                            correlate(simd, placed, samples.clone(), grad, value.run(octet), &mut dots);
                        }
                        if let Some(sums) = sums.as_mut().filter(|_| pitch == depth) {
                            scatter::<_, _, N>(simd, &placed, samples.clone(), grad, &mut sums.as_chunks_mut().0[octet..], [pixels, octets]);
                        }
                    });
                }
                for (nth, (placed, dots)) in placed.iter().zip(&dots[..count.div_ceil(OCTET)]).enumerate() {
                    let ([y, x, weight], at) = (placed.samples.position_gradients(simd, dots), first + nth * OCTET);
                    let (pairs, (low, high)) = (of_locations[at..][..OCTET].as_flattened_mut(), x.interleave(y));
                    low.store_slice(&mut pairs[..OCTET]);
                    high.store_slice(&mut pairs[OCTET..]);
                    weight.store_slice(&mut of_weights[at..][..OCTET]);
                }
            });
            if let Some(target) = &mut grad_locations {
                let gradients = &mut of_locations[..rows * points];
                for row in gradients.chunks_exact_mut(points.max(1)) {
                    for ([x, y], (height, width)) in row.iter_mut().zip(self.sampler.sizes()) {
                        (*x, *y) = (*x * width, *y * height);
                    }
                }
                write_rows(gradients.as_flattened(), target, chunk.clone())?;
            }
            if let Some(target) = &mut grad_weights {
                write_rows(&of_weights[..rows * points], target, chunk)?;
            }
        }
        if let Some((sums, target)) = sums.zip(grad_value) {
            copy(View::with_strides(&sums, &[pixels, channels], &[pitch, 1])?, target);
        }
        Ok(())
    }

    /// A copy of `head`, which is `[S, D]`, if its pixels are each read many times.
    fn dense_head(&self, head: View) -> Result<Option<Scratch<T>>> {
        let channels = self.plan.channels;
        let is_worth_it = self.plan.rereads_pixels() && head.layout().len() <= DENSE_HEAD_BYTES / size_of::<T>();
        if !(self.value.is_some() && is_worth_it && channels.is_multiple_of(OCTET)) {
            return Ok(None);
        }
        let mut dense = Scratch::new(head.shape())?;
        copy(head, ViewMut::new(&mut dense, head.shape())?);
        Ok(Some(dense))
    }
}

fn write_rows<F: Real>(values: &[F], target: &mut ViewMut, rows: Range<usize>) -> Result<()> {
    let target = target.reborrow().narrow(0, rows);
    copy(View::new(values, target.shape())?, target);
    Ok(())
}

#[inline(always)]
fn load_run<S: Simd, F: Real, const N: usize>(simd: S, from: &[Eight<F>]) -> [F::Octet<S>; N] {
    let mut run = [splat(simd, F::ZERO); N];
    for (octet, from) in run.iter_mut().zip(&from[..N]) {
        *octet = load(simd, from);
    }
    run
}

/// Adds to `dots` the products of a row's gradient with each corner of its samples.
#[inline(always)]
fn correlate<S: Simd, T: Stored, const N: usize>(
    simd: S,
    placed: &[Unbordered<T::Real>],
    samples: Range<usize>,
    grad: [<T::Real as Real>::Octet<S>; N],
    run: ChannelRun<T, N>,
    dots: &mut [[Eight<T::Real>; 4]],
) {
    for sample in samples {
        let (placed, dots, lane) = (&placed[sample / OCTET], &mut dots[sample / OCTET], sample % OCTET);
        for (corner, dots) in dots.iter_mut().enumerate() {
            let pixel = run.at(placed.pixel(corner, lane));
            let mut sum = T::load(simd, &pixel[0]) * grad[0];
            for octet in 1..N {
                sum = T::load(simd, &pixel[octet]).mul_add(grad[octet], sum);
            }
            dots[lane] += sum.reduce_sum();
        }
    }
}

/// Spreads a row's gradient over the corners of its samples. `sums` has `octets` for each of `pixels`, and one more.
#[inline(always)]
fn scatter<S: Simd, F: Real, const N: usize>(
    simd: S,
    placed: &[Unbordered<F>],
    samples: Range<usize>,
    grad: [F::Octet<S>; N],
    sums: &mut [Eight<F>],
    [pixels, octets]: [usize; 2],
) {
    for sample in samples {
        let (placed, lane) = (&placed[sample / OCTET], sample % OCTET);
        for corner in 0..4 {
            let (weight, pixel) = (placed.weight(simd, corner, lane), placed.pixel(corner, lane).min(pixels));
            for (sum, grad) in sums[pixel * octets..][..N].iter_mut().zip(grad) {
                grad.mul_add(weight, load(simd, sum)).store_slice(sum);
            }
        }
    }
}

/// [`scatter`] to `sums` that have just the channels of `grad` for each pixel.
#[inline(never)]
fn scatter_unpadded<F: Real>(
    placed: &[Unbordered<F>],
    samples: Range<usize>,
    grad: &[F],
    sums: &mut [F],
    pixels: usize,
) {
    for sample in samples {
        let (placed, lane) = (&placed[sample / OCTET], sample % OCTET);
        for corner in 0..4 {
            let (weight, pixel) = (placed.samples.weights[corner][lane], placed.pixel(corner, lane).min(pixels));
            sums[pixel * grad.len()..].iter_mut().zip(grad).for_each(|(sum, &grad)| *sum += weight * grad);
        }
    }
}
