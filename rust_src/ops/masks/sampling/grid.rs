//! Cuts an image into blocks that read few cells of a mask: a strip of columns, by the rows that blend the same lines.

use std::ops::Range;

use super::axis::Axis;
use super::columns::{Columns, STRIP};
use crate::real::Real;
use crate::vector::{LANES, Lanes};
use crate::{Result, memory};

/// A stretched strip, and room for the excess of its last run.
pub(super) type StripLine<F> = [Lanes<F>; VECTORS + 1];
pub(super) const VECTORS: usize = STRIP / LANES;

pub(crate) struct Grid<F> {
    /// The first column and the first row that the mask reaches.
    pub(super) origin: [usize; 2],
    pub(super) columns: Columns<F>,
    pub(super) fades: bool,
    /// The rows of each block, with their cells.
    groups: Vec<(Range<usize>, [usize; 4])>,
    /// Those of each row.
    weights: Vec<[F; 4]>,
}

/// Rows that blend the same lines.
pub(super) struct Rows<'a, F> {
    pub top: usize,
    pub cells: [usize; 4],
    pub weights: &'a [[F; 4]],
}

impl<F: Real> Grid<F> {
    /// The mask must reach some pixel.
    pub fn new([across, down]: [&Axis; 2]) -> Result<Self> {
        let mut columns = Columns::new(across.reached.len())?;
        columns.set(across, across.reached.clone());
        let mut groups = Vec::<(Range<usize>, _)>::new();
        let mut weights = memory::with_capacity(down.reached.len())?;
        for row in down.reached.clone() {
            let tap = down.tap(row);
            weights.push(tap.weights);
            match groups.last_mut() {
                Some((rows, cells)) if *cells == tap.cells => rows.end += 1,
                _ => memory::push(&mut groups, (row..row + 1, tap.cells))?,
            }
        }
        let origin = [across.reached.start, down.reached.start];
        Ok(Self { origin, columns, fades: across.fades(), groups, weights })
    }

    /// Goes down the part of each block that lies within `rows`.
    pub(super) fn rows(&self, rows: Range<usize>) -> impl Iterator<Item = Rows<'_, F>> {
        let first = self.groups.partition_point(|(own, _)| own.end <= rows.start);
        self.groups[first..].iter().take_while(move |(own, _)| own.start < rows.end).map(move |(own, cells)| {
            let (top, bottom) = (own.start.max(rows.start), own.end.min(rows.end));
            Rows { top, cells: *cells, weights: &self.weights[top - self.origin[1]..bottom - self.origin[1]] }
        })
    }
}

/// Covers `cells` with vectors. Each has its first cell, and a bit for each lane that is one of them.
#[inline(always)]
pub(super) fn vectors_over(cells: Range<usize>) -> impl Iterator<Item = (usize, u16)> {
    (0..cells.len().div_ceil(LANES)).map(move |nth| {
        let start = cells.start + nth * LANES;
        (start, u16::MAX >> (start + LANES).saturating_sub(cells.end))
    })
}

/// The vector that starts at a cell of a row. Rows are padded, so that there is one.
#[inline(always)]
pub(super) fn lanes_from<F>(row: &[F], cell: usize) -> &Lanes<F> {
    row[cell..].first_chunk().expect("rows are padded")
}
