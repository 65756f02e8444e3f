//! Shares a stack of large images between tasks. Each owns one stretch of it: a few whole planes, or a band of one.

use std::ops::Range;

use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::memory::{HUGE_PAGE, Scratch};
use crate::tensor::Tiles;
use crate::{Element, Result, View, ViewMut};

/// Threads that reach a fresh huge page together each clear one, so large tasks keep them apart.
const MOST_TASK_BYTES: usize = 2 * HUGE_PAGE;
const LEAST_TASK_BYTES: usize = 32 << 10;
const TASKS_PER_THREAD: usize = 4;
const CYCLES_PER_PLANE: usize = 3000;
const BYTES_PER_CYCLE: usize = 8;

/// Calls `draw` with a task's own `state`, the number of a plane of the `[N, H, W]` output, some of its rows, and a view
/// of those, which it clears first if `clears`. A pixel's value must not depend on the band that it is in.
///
/// `cycles` is the rough cost of all that is not the writing of the output.
pub(super) fn for_each_band<State>(
    output: ViewMut,
    clears: bool,
    cycles: usize,
    state: impl Fn() -> Result<State> + Sync,
    draw: impl Fn(&mut State, usize, Range<usize>, ViewMut) -> Result<()> + Sync,
) -> Result<()> {
    let [count, height, width] = output.layout().dims("output", "[N, H, W]")?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    let (row_bytes, bytes) = (width * output.dtype().size(), output.layout().len() * output.dtype().size());
    let task_bytes = (bytes / (TASKS_PER_THREAD * executor::threads())).clamp(LEAST_TASK_BYTES, MOST_TASK_BYTES);
    let task_rows = task_bytes.div_ceil(row_bytes);
    let (planes, band) = (task_rows.div_ceil(height), height.div_ceil(height.div_ceil(task_rows)));
    let (tiles, bands) = (Tiles::new(output, [planes, band])?, height.div_ceil(band));
    let cycles = count.saturating_mul(CYCLES_PER_PLANE).saturating_add(bytes / BYTES_PER_CYCLE).saturating_add(cycles);
    executor::for_each(0..count.div_ceil(planes) * bands, cycles, |task| {
        let (mut tile, mut state) = (tiles.claim([task / bands, task % bands]), state()?);
        let (first, top) = (task / bands * planes, task % bands * band);
        for nth in 0..tile.shape()[0] {
            let mut plane = tile.reborrow().select(0, nth);
            if clears {
                fill(plane.reborrow(), 0.0f64)?;
            }
            draw(&mut state, first + nth, top..top + plane.shape()[0], plane)?;
        }
        Ok(())
    })
}

/// Lets `write` see `target` as a slice in row-major order. If that takes a copy, the slice starts as zeros.
pub(super) fn as_slice<T: Element>(mut target: ViewMut, write: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
    if let Some(pixels) = target.reborrow().into_slice() {
        return write(pixels);
    }
    let mut pixels = Scratch::zeroed(target.shape())?;
    write(&mut pixels)?;
    copy(View::new(&pixels, target.shape())?, target);
    Ok(())
}

/// `target` has two axes.
pub(super) fn fill<T: Element>(mut target: ViewMut, value: T) -> Result<()> {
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
