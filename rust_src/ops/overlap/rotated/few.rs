//! Rotated IoU on the CPU where each box has few partners: one if they are aligned, or all of a small image's.
//!
//! Every pair gets the exact test, and a task takes as many images as fill it. Boxes are `[B, N, 5]`, and a gradient is
//! that of the first of the two sets.

use std::ops::Range;

use bytemuck::Zeroable;

use super::cpu::{chained, gradients, overlaps};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::rotated::{self, BATCH, Batch};
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::ops::overlap::{Plan, span};
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// In an image with no more pairs than this, a task and a vector of bounds of its own would cost more than its tests.
pub(super) const MOST_PAIRS: usize = 32;
const TASK_PAIRS: usize = 256;

/// The pairs of one task, in the order of the output.
struct Pairs {
    images: Range<usize>,
    rows: Range<usize>,
    /// The first and the second box of each.
    batches: Scratch<[Batch; 2]>,
}

impl Pairs {
    fn new([first, second]: [View; 2], aligned: bool, images: Range<usize>, rows: Range<usize>) -> Result<Self> {
        let (first, second) =
            (first.narrow(0, images.clone()).narrow(1, rows.clone()), second.narrow(0, images.clone()));
        // A lone box has one partner too.
        let batches = if aligned || [first, second].iter().all(|boxes| boxes.shape()[1] == 1) {
            Self::row_by_row(first, second.narrow(1, rows.clone()))?
        } else {
            Self::each_with_each(first, second)?
        };
        Ok(Self { images, rows, batches })
    }

    fn row_by_row(first: View, second: View) -> Result<Scratch<[Batch; 2]>> {
        let (first, second) = (RowMajor::<f64>::of(first)?, RowMajor::<f64>::of(second)?);
        let [first, second] = [&first, &second].map(|numbers| numbers.as_chunks::<5>().0);
        let mut batches = Scratch::new(&[first.len().div_ceil(BATCH)])?;
        dispatch!(_simd => for ((batch, first), second) in batches.iter_mut().zip(first.chunks(BATCH)).zip(second.chunks(BATCH)) {
            *batch = [Batch::read(first), Batch::read(second)];
        });
        Ok(batches)
    }

    fn each_with_each(first: View, second: View) -> Result<Scratch<[Batch; 2]>> {
        let (rows, columns) = (first.shape()[1], second.shape()[1]);
        let (first, second) = (rotated::read(first)?, rotated::read(second)?);
        let (mut batches, mut pair) = (Scratch::<[Batch; 2]>::new(&[(first.len() * columns).div_ceil(BATCH)])?, 0);
        *batches.last_mut().expect("a task has a pair") = Zeroable::zeroed();
        for (first, second) in first.chunks(rows).zip(second.chunks(columns)) {
            for &own in first {
                for &other in second {
                    batches[pair / BATCH][0].set(pair % BATCH, own);
                    batches[pair / BATCH][1].set(pair % BATCH, other);
                    pair += 1;
                }
            }
        }
        Ok(batches)
    }
}

/// Runs `task` on each share of the pairs, with its part of `target`, which is `[B, N, ...]`.
fn for_each_task(
    Plan { boxes, aligned, .. }: Plan,
    target: ViewMut,
    task: impl Fn(Pairs, ViewMut) -> Result<()> + Sync,
) -> Result<()> {
    let (images, rows, partners) =
        (target.shape()[0], target.shape()[1], if aligned { 1 } else { boxes[1].shape()[1] });
    let task_images = (TASK_PAIRS / (rows * partners)).max(1);
    let (down, tiles) = (rows.div_ceil(TASK_PAIRS), Tiles::new(target, [task_images, TASK_PAIRS])?);
    executor::for_each(0..images.div_ceil(task_images) * down, (images * rows).saturating_mul(100 * partners), |nth| {
        let pairs =
            Pairs::new(boxes, aligned, span(nth / down, task_images, images), span(nth % down, TASK_PAIRS, rows))?;
        task(pairs, tiles.claim([nth / down, nth % down]))
    })
}

/// `output` is `[B, N]` if `aligned`, and `[B, N, M]` if not. It is not empty.
pub(super) fn forward(plan: Plan, output: ViewMut) -> Result<()> {
    for_each_task(plan, output, |Pairs { batches, .. }, target| {
        let mut ious = Scratch::<[f64; BATCH]>::new(&[batches.len()])?;
        dispatch!(_simd => for (ious, [first, second]) in ious.iter_mut().zip(&*batches) {
            *ious = overlaps(plan.metric, #[inline(always)] |lane| first.get(lane), second);
        });
        copy(View::new(&ious.as_flattened()[..target.layout().len()], target.shape())?, target);
        Ok(())
    })
}

/// `grad` has the shape of the output, and is not empty.
pub(super) fn backward(plan: Plan, grad: View, target: ViewMut) -> Result<()> {
    for_each_task(plan, target, |Pairs { images, rows, batches }, target| {
        let mut sums = Scratch::<[f64; 5]>::zeroed(&[images.len(), rows.len()])?;
        let grad = RowMajor::<f64>::of(grad.narrow(0, images).narrow(1, rows))?;
        let (partners, mut row, mut partner) = (grad.len() / sums.len(), 0, 0);
        dispatch!(_simd => for ([own, others], grads) in batches.iter().zip(grad.chunks(BATCH)) {
            let derivatives = gradients(&plan, #[inline(always)] |lane| own.get(lane), others);
            for (lane, &grad) in grads.iter().enumerate() {
                for (sum, derivatives) in sums[row].iter_mut().zip(&derivatives) {
                    *sum += chained(derivatives[lane], grad);
                }
                (row, partner) = if partner + 1 == partners { (row + 1, 0) } else { (row, partner + 1) };
            }
        });
        copy(View::new(sums.as_flattened(), target.shape())?, target);
        Ok(())
    })
}
