//! Copies the pixels that a run of RoIs reads to scratch, in the order that the kernels want.
//!
//! RoIs come roughly from top to bottom. So a large window is copied a few rows at a time, just ahead of the RoIs that
//! read them, into a ring whose oldest rows they overwrite. The ring stays in cache where the window would not.

use std::ops::Range;

use super::{Footprint, Order, Pixels, Window};
use crate::cpu::copy::copy;
use crate::memory::Scratch;
use crate::real::Real;
use crate::{Result, View, ViewMut};

/// A ring advances by a multiple of this many rows.
const STEP: usize = 4;
/// A window of no more pixels than this fits L2 as it is.
const SMALL_WINDOW: usize = 4096;

/// The pixels that some RoIs read, one after the other.
#[derive(Default)]
pub(super) struct Sweep {
    pub window: Window,
    /// The most rows from the top of a RoI to the last that has been copied when its turn comes.
    live_rows: usize,
}

impl Sweep {
    /// The same, with one more RoI that reads `next`.
    pub fn then(&self, next: &Window) -> Self {
        let window = self.window.union(next);
        let live_rows = if next.area() > 0 { window.rows.end.next_multiple_of(STEP) - next.rows.start } else { 0 };
        Self { window, live_rows: live_rows.max(self.live_rows) }
    }

    /// How many rows are in scratch at a time.
    pub fn held_rows(&self, order: Order) -> usize {
        let has_ring = order == Order::Interleaved && self.window.area() > SMALL_WINDOW;
        self.window.rows.len().min(if has_ring { self.live_rows.next_power_of_two() } else { usize::MAX })
    }
}

type Pool<'a, F> = dyn Fn(&[F], &Pixels, &[usize]) -> Result<()> + 'a;

/// Calls `pool` with each of `rois` once, while its pixels of `map`, which is `[channel, row, column]`, are in scratch.
pub(super) fn with_pixels<F: Real>(
    map: View,
    order: Order,
    footprints: &[Footprint],
    mut rois: &[usize],
    pool: &Pool<F>,
) -> Result<()> {
    let sweep = rois.iter().fold(Sweep::default(), |sweep, &roi| sweep.then(&footprints[roi].window));
    let (held_rows, Window { rows, columns }) = (sweep.held_rows(order), sweep.window);
    let columns = widened(columns, map.shape()[2]);
    let map = map.narrow(2, columns.clone());
    let mut pixels = Pixels::packed(order, Window { rows: rows.clone(), columns }, map.shape()[0]);
    // Padding is computed with and thrown away, but a stale subnormal in it would be slow.
    let allocate = if pixels.depth > pixels.channels { Scratch::zeroed } else { Scratch::new };
    let mut data = allocate(&[held_rows, map.shape()[2], pixels.depth])?;
    let has_ring = held_rows < rows.len();
    if has_ring {
        pixels.row_mask = held_rows - 1;
    }

    let bottom = |roi: usize| Some(&footprints[roi].window).filter(|own| own.area() > 0).map_or(0, |own| own.rows.end);
    let mut copied = rows.start;
    while let Some(&next) = rois.first() {
        let wanted = if has_ring { bottom(next).next_multiple_of(STEP).min(rows.end) } else { rows.end };
        while copied < wanted {
            let before_wrap = held_rows - (copied - rows.start) % held_rows;
            let source = map.narrow(1, copied..wanted.min(copied + before_wrap));
            copy(
                source,
                ViewMut::with_strides(&mut data[pixels.row_offset(copied)..], source.shape(), &pixels.axes().1)?,
            );
            copied += source.shape()[1];
        }
        let ready;
        (ready, rois) = rois.split_at(rois.iter().take_while(|&&roi| bottom(roi) <= copied).count());
        pool(&data, &pixels, ready)?;
    }
    Ok(())
}

/// The columns to copy, for the sake of `columns` of a map that is `width` wide.
fn widened(columns: Range<usize>, width: usize) -> Range<usize> {
    if columns.len() + 8 > width || columns.len() * 8 > width * 7 {
        // Whole rows run on from each other, and copy faster.
        0..width
    } else if columns.len() < 8 {
        // Fewer columns could not be transposed as vectors.
        let start = columns.start.min(width - 8);
        start..start + 8
    } else {
        columns
    }
}
