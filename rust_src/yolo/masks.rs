//! From a segmenter's prototypes to runs in the frame's pixels. Logits are made only under each box.

use std::ops::Range;

use super::head::Head;
use crate::cpu::copy::RowMajor;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::{Detection, ResizeMasksOptions, Result, RleMasks, View};

/// Every cell that a pixel reads is nearer than so many cells, even through two resamplings.
const REACH: f32 = 2.0;
/// They share the weights of the resampling.
const MASKS_IN_A_TASK: usize = 8;

/// `prototypes` is `[coefficients, rows, columns]` for an input of this `size`, in which the `frame` has this `window`.
/// The corners of what was `found` are in the frame's pixels.
pub(super) fn masks(
    head: &Head,
    prototypes: View,
    found: &[Detection],
    [size, frame]: [[usize; 2]; 2],
    window: [usize; 4],
) -> Result<RleMasks> {
    let [_, height, width] = prototypes.layout().dims("outputs", "[coefficients, rows, columns]")?;
    let (stride, cells) = (size[0] / height, RowMajor::<f32>::of(prototypes)?);
    // If the frame's edge falls within a cell, the cells are first enlarged until it does not, as Ultralytics does.
    let unit = (1..=stride).rfind(|unit| window.iter().chain([&stride]).all(|length| length % unit == 0)).unwrap_or(1);
    let options = ResizeMasksOptions::default().window(window.map(|length| length / unit));
    let options = if unit < stride { options.via(size.map(|side| side / unit)) } else { options };
    let cells_under = |corners: [f32; 4], axis: usize| -> Range<usize> {
        let scale = window[2 + axis] as f32 / frame[axis] as f32;
        let cell = |pixel: f32| (window[axis] as f32 + pixel * scale) / stride as f32;
        // A pixel is in a box if its corner is, so it may end a pixel beyond it.
        let end = ((cell(corners[3 - axis] + 1.0) + REACH).ceil() as usize).min([height, width][axis]);
        ((cell(corners[1 - axis]) - REACH) as usize).min(end)..end
    };
    let tasks = found.len().div_ceil(MASKS_IN_A_TASK).max(1);
    let parts = executor::map(tasks, 100_000 * found.len(), |task| {
        let found = found.chunks(MASKS_IN_A_TASK).nth(task).unwrap_or_default();
        let mut logits = Scratch::<f32>::new(&[found.len(), height, width])?;
        for (each, plane) in found.iter().zip(logits.chunks_exact_mut(height * width)) {
            let row = head.rows.select(0, each.index);
            let coefficients = RowMajor::<f32>::of(row.narrow(0, head.first_extra..row.shape()[0]))?;
            let columns = cells_under(each.corners, 1);
            dispatch!(_simd => for row in cells_under(each.corners, 0) {
                let line = row * width + columns.start..row * width + columns.end;
                weigh(&coefficients, &cells[line.start..], height * width, &mut plane[line]);
            });
        }
        // A clip keeps the pixels whose centres it holds.
        let clips = memory::collect(found.iter().map(|each| each.corners.map(f32::ceil)))?;
        let clips = View::new(clips.as_flattened(), &[found.len(), 4])?;
        RleMasks::from_resized(View::new(&logits, &[found.len(), height, width])?, Some(clips), frame, &options)
    })?;
    RleMasks::concatenate(&memory::collect(parts.iter())?)
}

/// Overwrites `sums` with a weighted sum of lines of `cells`, which start `pitch` apart.
#[inline(always)]
fn weigh(coefficients: &[f32], cells: &[f32], pitch: usize, sums: &mut [f32]) {
    sums.fill(0.0);
    for (nth, coefficient) in coefficients.iter().enumerate() {
        sums.iter_mut().zip(&cells[nth * pitch..]).for_each(|(sum, cell)| *sum += coefficient * cell);
    }
}
