//! Pasting on the CPU. A task owns one stretch of the output: a few whole planes, or a band of one.
//!
//! It clears that, unless it is clear already, and computes only the pixels that the masks reach.

use std::ops::Range;

use super::Plan;
use super::axis::Axis;
use super::lines::{Lines, WIDEST};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::memory::{HUGE_PAGE, Scratch};
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Element, Result, View, ViewMut};

/// Threads that reach a fresh huge page together each clear one, so large tasks keep them apart.
const MOST_TASK_BYTES: usize = 2 * HUGE_PAGE;
const LEAST_TASK_BYTES: usize = 32 << 10;
const TASKS_PER_THREAD: usize = 4;
const CYCLES_PER_MASK: usize = 3000;
const BYTES_PER_CYCLE: usize = 8;

pub(super) fn paste<F: Real>(plan: &Plan, output: ViewMut) -> Result<()> {
    match plan.options.threshold.map(F::from_f64) {
        Some(threshold) => paste_as(plan, output, move |value: F| u8::from(value > threshold)),
        None => paste_as(plan, output, |value: F| value),
    }
}

/// `finish` makes a pixel from its value.
fn paste_as<F: Real, T: Element>(plan: &Plan, output: ViewMut, finish: impl Fn(F) -> T + Copy + Sync) -> Result<()> {
    let [count, height, width] = output.layout().dims("output", "[N, H, W]")?;
    let (boxes, clips) = (RowMajor::<f64>::of(plan.boxes)?, plan.clip.map(RowMajor::<f64>::of).transpose()?);
    // A pixel's value does not depend on the task that it is in, so the threads may decide the tasks.
    let (row_bytes, bytes) = (width * output.dtype().size(), output.layout().len() * output.dtype().size());
    let task_bytes = (bytes / (TASKS_PER_THREAD * executor::threads())).clamp(LEAST_TASK_BYTES, MOST_TASK_BYTES);
    let task_rows = task_bytes.div_ceil(row_bytes);
    let (planes, band) = (task_rows.div_ceil(height), height.div_ceil(height.div_ceil(task_rows)));
    let (tiles, bands) = (Tiles::new(output, [planes, band])?, height.div_ceil(band));
    let cycles = count.saturating_mul(CYCLES_PER_MASK).saturating_add(bytes / BYTES_PER_CYCLE);
    executor::for_each(0..count.div_ceil(planes) * bands, cycles, |task| {
        let (mut tile, mut lines) = (tiles.claim([task / bands, task % bands]), Lines::new(width.min(WIDEST))?);
        let (first, top) = (task / bands * planes, task % bands * band);
        let pixels = [0..width, top..top + tile.shape()[1]];
        for nth in first..first + tile.shape()[0] {
            let (mask, mut plane) = (plan.masks.select(0, nth), tile.reborrow().select(0, nth - first));
            if !plan.options.output_is_zeroed {
                fill(plane.reborrow(), T::zeroed())?;
            }
            let [across, down] = [0, 1].map(|axis| {
                let edges = |table: &[f64]| [table[4 * nth + axis], table[4 * nth + axis + 2]];
                let clip = clips.as_deref().map_or([f64::NEG_INFINITY, f64::INFINITY], edges);
                Axis::new(edges(&boxes), clip, mask.shape()[1 - axis], pixels[axis].clone(), plan.options.padding)
            });
            if let (Some(across), Some(down)) = (across, down) {
                paste_one(&mut lines, mask, [&across, &down], (plane, top), finish)?;
            }
        }
        Ok(())
    })
}

/// `band` is clear, and starts at the image's row `top`.
fn paste_one<F: Real, T: Element>(
    lines: &mut Lines<F>,
    mask: View,
    [across, down]: [&Axis; 2],
    (mut band, top): (ViewMut, usize),
    finish: impl Fn(F) -> T + Copy,
) -> Result<()> {
    let in_band = |rows: &Range<usize>| rows.start - top..rows.end - top;
    // The zeros beyond the mask are above a negative threshold.
    if finish(F::ZERO).to_f64() != 0.0 {
        fill(band.reborrow().narrow(0, in_band(&down.window)).narrow(1, across.window.clone()), finish(F::ZERO))?;
    }
    if down.reached.is_empty() {
        return Ok(());
    }
    let (pitch, mut target) = (band.shape()[1], band.narrow(0, in_band(&down.reached)));
    for left in across.reached.clone().step_by(WIDEST) {
        let (columns, rows) = (left..across.reached.end.min(left + WIDEST), (down, down.reached.clone()));
        lines.set_columns(across, columns.clone());
        if let Some(pixels) = target.reborrow().into_slice() {
            lines.draw(mask, rows, (&mut pixels[left..], pitch), finish)?;
        } else {
            let shape = [down.reached.len(), columns.len()];
            let mut pixels = Scratch::new(&shape)?;
            lines.draw(mask, rows, (&mut pixels, columns.len()), finish)?;
            copy(View::new(&pixels, &shape)?, target.reborrow().narrow(1, columns));
        }
    }
    Ok(())
}

/// `target` has two axes.
fn fill<T: Element>(mut target: ViewMut, value: T) -> Result<()> {
    if value.to_f64() == 0.0
        && let Some(bytes) = target.reborrow().into_bytes()
    {
        bytes.fill(0);
        return Ok(());
    }
    let (width, row) = (target.shape()[1], [value; 256]);
    for left in (0..width).step_by(row.len()) {
        let part = target.reborrow().narrow(1, left..width.min(left + row.len()));
        copy(View::with_strides(&row, part.shape(), &[0, 1])?, part);
    }
    Ok(())
}
