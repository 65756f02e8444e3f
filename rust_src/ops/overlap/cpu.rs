//! Rotated IoU of every pair, on the CPU. Boxes are `[B, N, 5]`, and a gradient is that of the first of the two sets.
//!
//! For each box, the other set's upright bounds are tested a vector at a time. Those that pass are gathered into
//! batches, so that the exact test has no idle lanes.

use std::ops::Range;

use bytemuck::Zeroable;
use fearless_simd::Simd;

use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::rotated::{self, BATCH, Batch};
use crate::cpu::simd::dispatch;
use crate::geometry::rotated::RotatedBox;
use crate::memory::Scratch;
use crate::real::{Real, V};
use crate::tensor::Tiles;
use crate::vector::{LANES, Lanes, Mask, Vector};
use crate::{Result, View, ViewMut};

/// Pairs in a task. Their results fit L2.
const TASK_PAIRS: usize = 16_384;
const TASK_COLUMNS: usize = 2048;
const CYCLES_PER_PAIR: usize = 8;

/// The second set of boxes.
struct Columns {
    boxes: Scratch<RotatedBox>,
    /// Each image's start a vector of their own. Unused lanes are NaN, which is near nothing.
    bounds: Scratch<[Lanes<f64>; 4]>,
    per_image: usize,
}

impl Columns {
    fn new(view: View) -> Result<Self> {
        let (boxes, per_image) = (rotated::read(view)?, view.shape()[1]);
        let mut bounds = Scratch::<[Lanes<f64>; 4]>::new(&[view.shape()[0], per_image.div_ceil(LANES)])?;
        for (bounds, boxes) in
            bounds.iter_mut().zip(boxes.chunks(per_image.max(1)).flat_map(|image| image.chunks(LANES)))
        {
            *bounds = [[f64::NAN; LANES]; 4];
            for (lane, rotated) in boxes.iter().enumerate() {
                bounds.iter_mut().zip(rotated.bounds()).for_each(|(sides, side)| sides[lane] = side);
            }
        }
        Ok(Self { boxes, bounds, per_image })
    }

    /// Calls `visit` with batches of the boxes that may overlap `own`, and their places in `range`, which starts a
    /// vector and is at most [`TASK_COLUMNS`] long. Spare lanes hold other boxes, or zeros.
    #[inline(always)]
    fn for_each_near<S: Simd>(
        &self,
        simd: S,
        own: RotatedBox,
        (image, range): (usize, Range<usize>),
        near: &mut [u16; TASK_COLUMNS],
        mut visit: impl FnMut(&Batch, &[u16]),
    ) {
        let [x1, y1, x2, y2] = own.bounds();
        let bounds = &self.bounds[image * self.per_image.div_ceil(LANES) + range.start / LANES..];
        let mut count = 0;
        for (nth, sides) in bounds[..range.len().div_ceil(LANES)].iter().enumerate() {
            let overlapping = V::<f64, S>::load(simd, &sides[0]).le(Vector::splat(simd, x2))
                & V::<f64, S>::load(simd, &sides[1]).le(Vector::splat(simd, y2))
                & V::<f64, S>::splat(simd, x1).le(Vector::load(simd, &sides[2]))
                & V::<f64, S>::splat(simd, y1).le(Vector::load(simd, &sides[3]));
            for lane in overlapping.lanes() {
                near[count] = (nth * LANES + lane) as u16;
                count += 1;
            }
        }
        let (boxes, mut batch) = (&self.boxes[image * self.per_image..][range], Batch::zeroed());
        for places in near[..count].chunks(BATCH) {
            places.iter().enumerate().for_each(|(lane, &place)| batch.set(lane, boxes[usize::from(place)]));
            visit(&batch, places);
        }
    }
}

pub(super) fn span(nth: usize, step: usize, len: usize) -> Range<usize> {
    nth * step..len.min((nth + 1) * step)
}

/// `output` is `[B, N, M]`, and not empty.
pub(super) fn pairwise<F: Real>([first, second]: [View; 2], output: ViewMut) -> Result<()> {
    let [images, rows, columns] = output.layout().dims("output", "[B, N, M]")?;
    let (own, others) = (rotated::read(first)?, Columns::new(second)?);
    let task_rows = TASK_PAIRS / columns.min(TASK_COLUMNS);
    let (down, across) = (rows.div_ceil(task_rows), columns.div_ceil(TASK_COLUMNS));
    let cycles = output.layout().len().saturating_mul(CYCLES_PER_PAIR);
    let tiles = Tiles::new(output, [1, task_rows, TASK_COLUMNS])?;
    executor::for_each(0..images * down * across, cycles, |task| {
        let position @ [image, band, stretch] = [task / across / down, task / across % down, task % across];
        let (own, range) = (&own[image * rows..][span(band, task_rows, rows)], span(stretch, TASK_COLUMNS, columns));
        let (mut tile, mut near) = (Scratch::<F>::zeroed(&[own.len(), range.len()])?, [0; TASK_COLUMNS]);
        dispatch!(simd => for (&own, line) in own.iter().zip(tile.chunks_exact_mut(range.len())) {
            others.for_each_near(simd, own, (image, range.clone()), &mut near, #[inline(always)] |batch, places| {
                let mut ious = [0.0; BATCH];
                for (lane, iou) in ious.iter_mut().enumerate() {
                    *iou = own.iou(batch.get(lane));
                }
                places.iter().zip(ious).for_each(|(&place, iou)| line[usize::from(place)] = F::from_f64(iou));
            });
        });
        copy(View::new(&tile, &[1, own.len(), range.len()])?, tiles.claim(position));
        Ok(())
    })
}

/// `grad` is `[B, N, M]`.
pub(super) fn pairwise_gradient([first, second]: [View; 2], grad: View, target: ViewMut) -> Result<()> {
    let [images, rows, columns] = grad.layout().dims("grad_output", "[B, N, M]")?;
    let (own, others) = (rotated::read(first)?, Columns::new(second)?);
    let task_rows = TASK_PAIRS / columns.clamp(1, TASK_COLUMNS);
    let (down, tiles) = (rows.div_ceil(task_rows), Tiles::new(target, [1, task_rows])?);
    executor::for_each(0..images * down, grad.layout().len().saturating_mul(2 * CYCLES_PER_PAIR), |task| {
        let (image, band) = (task / down, span(task % down, task_rows, rows));
        let (own, grad) = (&own[image * rows..][band.clone()], grad.select(0, image).narrow(0, band));
        let (mut sums, mut near) = (Scratch::<[f64; 5]>::zeroed(&[own.len()])?, [0; TASK_COLUMNS]);
        for range in (0..columns.div_ceil(TASK_COLUMNS)).map(|nth| span(nth, TASK_COLUMNS, columns)) {
            let grad = RowMajor::<f64>::of(grad.narrow(1, range.clone()))?;
            dispatch!(simd => for ((&own, sums), grad) in own.iter().zip(&mut *sums).zip(grad.chunks_exact(range.len())) {
                others.for_each_near(simd, own, (image, range.clone()), &mut near, #[inline(always)] |batch, places| {
                    let derivatives = gradients(#[inline(always)] |_| own, batch);
                    for (lane, &place) in places.iter().enumerate() {
                        for (sum, derivatives) in sums.iter_mut().zip(&derivatives) {
                            *sum += chained(derivatives[lane], grad[usize::from(place)]);
                        }
                    }
                });
            });
        }
        copy(View::new(sums.as_flattened(), &[1, own.len(), 5])?, tiles.claim([image, task % down]));
        Ok(())
    })
}

#[inline(always)]
pub(super) fn gradients(own: impl Fn(usize) -> RotatedBox, others: &Batch) -> [[f64; BATCH]; 5] {
    let mut derivatives = [[0.0; BATCH]; 5];
    for lane in 0..BATCH {
        for (all, derivative) in derivatives.iter_mut().zip(own(lane).iou_gradient(others.get(lane))) {
            all[lane] = derivative;
        }
    }
    derivatives
}

/// Boxes that are apart stay without a gradient, even if that of their IoU is infinite, as under a logarithm.
#[inline(always)]
pub(super) fn chained(derivative: f64, grad: f64) -> f64 {
    if derivative == 0.0 { 0.0 } else { derivative * grad }
}
