//! The overlap of rotated boxes, for every pair, on the CPU.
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
use crate::geometry::boxes::Corners;
use crate::geometry::rotated::RotatedBox;
use crate::memory::Scratch;
use crate::ops::overlap::{Plan, span};
use crate::real::{Real, V};
use crate::tensor::Tiles;
use crate::vector::{LANES, Lanes, Mask, Vector};
use crate::{OverlapMetric, Result, View, ViewMut};

/// Pairs in a task. Their results fit L2.
const TASK_PAIRS: usize = 16_384;
const TASK_COLUMNS: usize = 2048;
const CYCLES_PER_PAIR: usize = 8;

/// The second set of boxes.
struct Columns {
    boxes: Scratch<RotatedBox>,
    /// Each image's bounds start a new vector. Unused lanes are NaN, which is near nothing.
    bounds: Scratch<[Lanes<f64>; 4]>,
    per_image: usize,
    metric: OverlapMetric,
}

impl Columns {
    fn new(view: View, metric: OverlapMetric) -> Result<Self> {
        let (boxes, per_image) = (rotated::read(view)?, view.shape()[1]);
        let mut bounds = Scratch::<[Lanes<f64>; 4]>::new(&[view.shape()[0], per_image.div_ceil(LANES)])?;
        for (bounds, boxes) in
            bounds.iter_mut().zip(boxes.chunks(per_image.max(1)).flat_map(|image| image.chunks(LANES)))
        {
            *bounds = [[f64::NAN; LANES]; 4];
            for (lane, rotated) in boxes.iter().enumerate() {
                bounds.iter_mut().zip(bounds_for(metric, *rotated)).for_each(|(sides, side)| sides[lane] = side);
            }
        }
        Ok(Self { boxes, bounds, per_image, metric })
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
        let [x1, y1, x2, y2] = bounds_for(self.metric, own);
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

/// The upright box that another's must meet, for the two to overlap by `metric`.
#[inline(always)]
fn bounds_for(metric: OverlapMetric, rotated: RotatedBox) -> Corners<f64> {
    if metric == OverlapMetric::ProbIou { rotated.halo() } else { rotated }.bounds()
}

/// `output` is `[B, N, M]`, and not empty.
pub(super) fn pairwise<F: Real>(plan: Plan, output: ViewMut) -> Result<()> {
    let [images, rows, columns] = output.layout().dims("output", "[B, N, M]")?;
    let (own, others) = (rotated::read(plan.boxes[0])?, Columns::new(plan.boxes[1], plan.metric)?);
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
                let ious = overlaps(plan.metric, #[inline(always)] |_| own, batch);
                places.iter().zip(ious).for_each(|(&place, iou)| line[usize::from(place)] = F::from_f64(iou));
            });
        });
        copy(View::new(&tile, &[1, own.len(), range.len()])?, tiles.claim(position));
        Ok(())
    })
}

/// `grad` is `[B, N, M]`.
pub(super) fn pairwise_gradient(plan: Plan, grad: View, target: ViewMut) -> Result<()> {
    let [images, rows, columns] = grad.layout().dims("grad_output", "[B, N, M]")?;
    let (own, others) = (rotated::read(plan.boxes[0])?, Columns::new(plan.boxes[1], plan.metric)?);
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
                    let derivatives = gradients(&plan, #[inline(always)] |_| own, batch);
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
pub(super) fn overlaps(metric: OverlapMetric, own: impl Fn(usize) -> RotatedBox, others: &Batch) -> [f64; BATCH] {
    let mut values = [0.0; BATCH];
    // Each formula has its own loop, so that both vectorise.
    if metric == OverlapMetric::ProbIou {
        for (lane, value) in values.iter_mut().enumerate() {
            *value = own(lane).probiou(others.get(lane));
        }
    } else {
        for (lane, value) in values.iter_mut().enumerate() {
            *value = own(lane).overlap(others.get(lane), metric);
        }
    }
    values
}

#[inline(always)]
pub(super) fn gradients(plan: &Plan, own: impl Fn(usize) -> RotatedBox, others: &Batch) -> [[f64; BATCH]; 5] {
    let Plan { metric, is_swapped, .. } = *plan;
    if metric == OverlapMetric::ProbIou {
        by_lane(
            #[inline(always)]
            |lane| own(lane).probiou_gradient(others.get(lane)),
        )
    } else {
        by_lane(
            #[inline(always)]
            |lane| own(lane).overlap_gradient(others.get(lane), metric, is_swapped),
        )
    }
}

#[inline(always)]
fn by_lane(gradient: impl Fn(usize) -> [f64; 5]) -> [[f64; BATCH]; 5] {
    let mut derivatives = [[0.0; BATCH]; 5];
    for lane in 0..BATCH {
        for (all, derivative) in derivatives.iter_mut().zip(gradient(lane)) {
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
