//! The cells of a [`grid`](super::grid).

use crate::geometry::boxes::Corners;
use crate::real::Real;

/// Area, width and height. An IoU is at most the ratio of two boxes' values of each.
pub(super) type Size = [f64; 3];

/// Cells of one size, and the sizes that a box must be between to clash with one that is listed in them.
#[derive(Clone, Copy)]
pub(super) struct Tier {
    /// Along each axis, the cells are 2 to this power times as long as the typical ones.
    pub shifts: [i32; 2],
    pub cells_per_unit: [f64; 2],
    /// The buckets from one row of cells to the next, and the bucket of cell (0, 0), within its table.
    pub row_step: u32,
    pub first_bucket: u32,
    pub table: Table,
    pub least: Size,
    pub most: Size,
    /// Its boxes lie within these corners.
    pub region: Corners<f64>,
}

/// A stretch of buckets that cells wrap around.
#[derive(Clone, Copy)]
pub(super) struct Table {
    pub start: u32,
    /// One less than its length, which is a power of two.
    pub mask: u32,
}

impl Table {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.mask as usize + 1
    }
}

impl Tier {
    /// The typical tier, which does not keep track of where its boxes are. A row of cells has `columns`.
    pub fn typical(cells_per_unit: [f64; 2], columns: u32, buckets: usize) -> Self {
        Self {
            shifts: [0; 2],
            cells_per_unit,
            row_step: columns | 1,
            first_bucket: 0,
            table: Table { start: 0, mask: buckets.next_power_of_two() as u32 - 1 },
            least: [f64::INFINITY; 3],
            most: [0.0; 3],
            region: [-f64::INFINITY, -f64::INFINITY, f64::INFINITY, f64::INFINITY],
        }
    }

    /// An empty tier in `table`, whose cells differ from these typical ones by `shifts`.
    pub fn shifted(&self, shifts: [i32; 2], table: Table) -> Self {
        /// The golden ratio's bits, which spread rows and tiers evenly over a table of any size.
        const SPREAD: u32 = 0x9e37_79b9;
        let per_unit = |axis: usize| self.cells_per_unit[axis] * 0.5f64.powi(shifts[axis]);
        Self {
            shifts,
            cells_per_unit: [0, 1].map(|axis| Some(per_unit(axis)).filter(|cells| cells.is_finite()).unwrap_or(0.0)),
            row_step: SPREAD,
            first_bucket: ((shifts[0] * 4099 + shifts[1] + 1) as u32).wrapping_mul(SPREAD) >> 8,
            table,
            least: [f64::INFINITY; 3],
            most: [0.0; 3],
            region: [f64::INFINITY, f64::INFINITY, -f64::INFINITY, -f64::INFINITY],
        }
    }

    #[inline(always)]
    pub fn bucket(&self, [column, row]: [i32; 2]) -> usize {
        let cell = (row as u32).wrapping_mul(self.row_step).wrapping_add(column as u32);
        (self.table.start + (cell.wrapping_add(self.first_bucket) & self.table.mask)) as usize
    }

    pub fn cover<F: Real>(&mut self, corners: Corners<F>) {
        for axis in 0..2 {
            self.region[axis] = self.region[axis].at_most(corners[axis].to_f64());
            self.region[axis + 2] = self.region[axis + 2].at_least(corners[axis + 2].to_f64());
        }
    }

    /// Whether `corners` cannot meet any of its boxes.
    #[inline(always)]
    pub fn is_away_from<F: Real>(&self, corners: Corners<F>) -> bool {
        (0..2).fold(false, |is_away, axis| {
            is_away
                | (corners[axis].to_f64() > self.region[axis + 2])
                | (corners[axis + 2].to_f64() < self.region[axis])
        })
    }

    #[inline(always)]
    pub fn admit(&mut self, size: Size, threshold: f64) {
        for (measure, value) in size.into_iter().enumerate() {
            self.least[measure] = self.least[measure].at_most(value * threshold);
            self.most[measure] = self.most[measure].at_least(value / threshold);
        }
    }

    #[inline(always)]
    pub fn suits(&self, size: Size) -> bool {
        !(0..3).fold(false, |is_off, measure| {
            is_off | (size[measure] < self.least[measure]) | (size[measure] > self.most[measure])
        })
    }

    /// Likewise for the intersection over the smaller area, where only the larger box must measure up to the other.
    #[inline(always)]
    pub fn may_nest(&self, size: Size) -> bool {
        let is_too_small = (0..3).fold(false, |is_off, measure| is_off | (size[measure] < self.least[measure]));
        let is_too_large = (0..3).fold(false, |is_off, measure| is_off | (size[measure] > self.most[measure]));
        !(is_too_small & is_too_large)
    }

    /// The shifts of cells that are one to two times as long as `sides`, or as its own where those are longer.
    #[inline(always)]
    pub fn shifts_to_cover(&self, sides: [f64; 2]) -> [i32; 2] {
        [0, 1].map(|axis| {
            let cells = 1f64.at_least(sides[axis] * self.cells_per_unit[axis]);
            let doublings = (cells.to_bits() >> 52) as i32 - 1023;
            self.shifts[axis] + doublings + 1
        })
    }

    /// Whether its cells are from half as long as those with `shifts` to four times as long.
    #[inline(always)]
    pub fn is_about(&self, shifts: [i32; 2]) -> bool {
        (0..2).all(|axis| (-1..=2).contains(&(self.shifts[axis] - shifts[axis])))
    }
}

/// A rectangle of cells, as first and last column and row.
#[derive(Clone, Copy)]
pub(super) struct Cells {
    pub columns: [i32; 2],
    pub rows: [i32; 2],
}

impl Cells {
    #[inline(always)]
    pub fn count(self) -> u64 {
        let Self { columns: [left, right], rows: [top, bottom] } = self;
        (u64::from(right.abs_diff(left)) + 1).saturating_mul(u64::from(bottom.abs_diff(top)) + 1)
    }

    /// Column and row of each, in one loop: two short ones would mispredict twice as often.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (i32, i32)> {
        let (mut column, mut row) = (self.columns[0], self.rows[0]);
        (0..self.count()).map(move |_| {
            let (cell, ends_row) = ((column, row), column == self.columns[1]);
            column = std::hint::select_unpredictable(ends_row, self.columns[0], column.wrapping_add(1));
            row = row.wrapping_add(i32::from(ends_row));
            cell
        })
    }
}
