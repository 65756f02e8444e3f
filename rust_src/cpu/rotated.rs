//! Rotated boxes, laid out so that the compiler turns a loop over them into vector code.

use bytemuck::{Pod, Zeroable};

use super::copy::RowMajor;
use super::executor;
use super::simd::dispatch;
use crate::geometry::rotated::{RotatedBox, reduced};
use crate::memory::Scratch;
use crate::{Result, View};

pub(crate) const BATCH: usize = 8;

/// Boxes field by field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Batch([[f64; BATCH]; 6]);

impl Batch {
    #[inline(always)]
    pub fn get(&self, lane: usize) -> RotatedBox {
        let [a, b, c, d, e, f] = &self.0;
        RotatedBox::from_fields([a[lane], b[lane], c[lane], d[lane], e[lane], f[lane]])
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, value: RotatedBox) {
        for (field, value) in self.0.iter_mut().zip(value.fields()) {
            field[lane] = value;
        }
    }

    /// From at most [`BATCH`] rows of (cx, cy, w, h, degrees).
    #[inline(always)]
    pub fn read(rows: &[[f64; 5]]) -> Self {
        let mut columns = [[0.0; BATCH]; 5];
        for (lane, &[x, y, width, height, degrees]) in rows.iter().enumerate() {
            for (column, value) in columns.iter_mut().zip([x, y, width, height, reduced(degrees)]) {
                column[lane] = value;
            }
        }
        let (mut batch, [a, b, c, d, e]) = (Self::zeroed(), columns);
        for lane in 0..BATCH {
            batch.set(lane, RotatedBox::new([a[lane], b[lane], c[lane], d[lane], e[lane]]));
        }
        batch
    }
}

/// The boxes of a view whose last axis is (cx, cy, w, h, degrees), in row-major order.
pub(crate) fn read(boxes: View) -> Result<Scratch<RotatedBox>> {
    const TASK_BOXES: usize = 2048;
    let numbers = RowMajor::<f64>::of(boxes)?;
    let rows = numbers.as_chunks::<5>().0;
    let mut boxes = Scratch::new(&[rows.len()])?;
    executor::for_each(boxes.chunks_mut(TASK_BOXES).zip(rows.chunks(TASK_BOXES)), 40 * rows.len(), |(boxes, rows)| {
        dispatch!(_simd => for (boxes, rows) in boxes.chunks_mut(BATCH).zip(rows.chunks(BATCH)) {
            let batch = Batch::read(rows);
            boxes.iter_mut().enumerate().for_each(|(lane, target)| *target = batch.get(lane));
        });
        Ok(())
    })?;
    Ok(boxes)
}
