//! The points that each object may claim: those in its region, or those that the caller has listed.

use std::ops::Range;

use super::Plan;
use crate::cpu::copy::RowMajor;
use crate::geometry::boxes::Corners;
use crate::geometry::rotated::{RotatedBox, reduced};
use crate::memory::Scratch;
use crate::real::Real;
use crate::{Error, Result, View};

/// Smaller cells cost more rows for each region, and larger ones more points that miss it.
const POINTS_IN_A_CELL: usize = 2;

/// The points, sorted by the cell of a square grid that each lies in. Those that are not finite are in no region.
pub(super) struct Grid {
    origin: [f64; 2],
    cells_per_unit: [f64; 2],
    side: usize,
    /// Where each cell's points start, row by row, and where the last one's end.
    starts: Scratch<u32>,
    points: Scratch<[f64; 2]>,
    indices: Scratch<u32>,
}

impl Grid {
    pub fn new(points: View) -> Result<Self> {
        let numbers = RowMajor::<f64>::of(points)?;
        let points = numbers.as_chunks::<2>().0;
        let finite = || points.iter().zip(0..).filter(|([x, y], _)| x.is_finite() & y.is_finite());
        let (mut low, mut high) = ([f64::INFINITY; 2], [f64::NEG_INFINITY; 2]);
        for (&[x, y], _) in finite() {
            (low, high) = ([low[0].at_most(x), low[1].at_most(y)], [high[0].at_least(x), high[1].at_least(y)]);
        }
        let side = (points.len() / POINTS_IN_A_CELL).isqrt().max(1);
        let mut grid = Self {
            origin: low,
            // Neither 0 nor infinite, so that no product with it is NaN.
            cells_per_unit: [0, 1].map(|axis| (side as f64 / (high[axis] - low[axis])).clamp(1e-300, 1e300)),
            side,
            starts: Scratch::zeroed(&[side * side + 1])?,
            points: Scratch::new(&[points.len()])?,
            indices: Scratch::new(&[points.len()])?,
        };
        let mut cells = Scratch::<u32>::new(&[points.len()])?;
        for (cell, (&[x, y], _)) in cells.iter_mut().zip(finite()) {
            *cell = (grid.cell(1, y) * side + grid.cell(0, x)) as u32;
            grid.starts[*cell as usize] += 1;
        }
        let (starts, sorted, indices) = (&mut *grid.starts, &mut *grid.points, &mut *grid.indices);
        let mut total = 0;
        for end in &mut *starts {
            total += *end;
            *end = total;
        }
        for (&cell, (&point, index)) in cells.iter().zip(finite()) {
            starts[cell as usize] -= 1;
            let place = starts[cell as usize] as usize;
            (sorted[place], indices[place]) = (point, index);
        }
        Ok(grid)
    }

    /// It never falls as `position` rises, so the cells of a region's bounds hold all its points.
    #[inline(always)]
    fn cell(&self, axis: usize, position: f64) -> usize {
        (((position - self.origin[axis]) * self.cells_per_unit[axis]) as u32 as usize).min(self.side - 1)
    }

    /// Writes the points in `region`, a box of four numbers or of five, to the start of `found`, and counts them.
    pub fn find(&self, region: &[f64], found: &mut [u32]) -> usize {
        match *region {
            [x1, y1, x2, y2] => self.scan([x1, y1, x2, y2], found, |[x, y]| (x > x1) & (x < x2) & (y > y1) & (y < y2)),
            [x, y, width, height, degrees] => {
                let region = RotatedBox::new([x, y, width, height, reduced(degrees)]);
                self.scan(region.bounds(), found, |point| region.holds(point))
            }
            _ => unreachable!("the shape has been checked"),
        }
    }

    fn scan(&self, [x1, y1, x2, y2]: Corners<f64>, found: &mut [u32], holds: impl Fn([f64; 2]) -> bool) -> usize {
        if !(x1 < x2 && y1 < y2) {
            return 0;
        }
        let (starts, points, indices) = (&*self.starts, &*self.points, &*self.indices);
        let (left, right, mut count) = (self.cell(0, x1), self.cell(0, x2), 0);
        for row in self.cell(1, y1)..=self.cell(1, y2) {
            let range = starts[row * self.side + left] as usize..starts[row * self.side + right + 1] as usize;
            for (&point, &index) in points[range.clone()].iter().zip(&indices[range]) {
                found[count] = index;
                count += usize::from(holds(point));
            }
        }
        count
    }
}

/// Rows of (image, object, point) that have been checked, and their overlaps.
pub(super) struct Listed<'a, F> {
    numbers: RowMajor<'a, f64>,
    overlaps: RowMajor<'a, F>,
}

impl<'a, F: Real> Listed<'a, F> {
    pub fn new([pairs, overlaps]: [View<'a>; 2], plan: Plan) -> Result<Self> {
        let listed = Self { numbers: RowMajor::of(pairs)?, overlaps: RowMajor::of(overlaps)? };
        let (sizes, mut before) = ([plan.images, plan.objects, plan.points], [-1.0; 3]);
        for (nth, &row) in listed.rows().iter().enumerate() {
            if !(row > before && row.iter().zip(sizes).all(|(&number, size)| is_index(number, size))) {
                let expected = format!("ascending rows of (image, object, point), below {sizes:?}");
                return Err(Error::input(
                    "pairs",
                    expected,
                    format!("({}, {}, {}) in row {nth}", row[0], row[1], row[2]),
                ));
            }
            before = row;
        }
        Ok(listed)
    }

    fn rows(&self) -> &[[f64; 3]] {
        self.numbers.as_chunks().0
    }

    fn range(&self, image: usize, object: usize) -> Range<usize> {
        let start = |object: usize| self.rows().partition_point(|&row| row < [image as f64, object as f64, 0.0]);
        start(object)..start(object + 1)
    }

    /// Writes an object's points and their overlaps to the starts of the two, and counts them.
    pub fn find(&self, image: usize, object: usize, found: &mut [u32], overlaps: &mut [F]) -> usize {
        let range = self.range(image, object);
        found.iter_mut().zip(&self.rows()[range.clone()]).for_each(|(point, row)| *point = row[2] as u32);
        overlaps[..range.len()].copy_from_slice(&self.overlaps[range.clone()]);
        range.len()
    }
}

pub(super) fn is_index(number: f64, size: usize) -> bool {
    (number as i64 as f64 == number) & (number >= 0.0) & (number < size as f64)
}
