//! A spatial index of kept boxes, for when there are too many to scan.
//!
//! An IoU above `t` bounds the distance between two centres, along each axis, by `(1 - t) / 2t` of either box's side.
//! So a kept box is listed in every cell within that reach, and a candidate looks in the one cell of its centre. As `t`
//! nears 0 that reach grows without limit; there each box reaches `(1 - t) / 2(1 + t)` of its own side instead, and a
//! candidate looks in every cell that it reaches.
//!
//! Of rotated boxes only the upright bounds are known here. At an IoU above 0.5 a box holds the other's centre, and below
//! that their bounds at least meet: the two cases above, at `t` = 0.5 and 0.
//!
//! Cells wrap around a table of buckets, so an outlier costs nothing. A box that would reach too many cells goes into
//! a tier of coarser ones. Two cells that share a bucket only cost time: any kept box is a fair one to test.

use fearless_simd::Simd;

use super::kept::{self, Block, Candidate, KeptList};
use super::shape::Shape;
use crate::Result;
use crate::geometry::boxes::Corners;
use crate::memory::{Scratch, prefetch};
use crate::real::Real;
use crate::vector::LANES;

/// Below this threshold, candidates look in more than one cell.
const ONE_CELL_THRESHOLD: f64 = 0.28;
const MOST_CELLS_PER_BOX: u64 = 48;
/// How many boxes, kept or not, a cell should have on average.
const BOXES_PER_CELL: usize = 36;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Link {
    /// The block that continues this one, or 0.
    next: u32,
    /// For a bucket's first block: its last block, or 0 if that is the first, and how many boxes the bucket holds.
    last: u32,
    len: u32,
}

/// Cells `2^shift` times as wide as the finest, with the range of areas that a box must be in to clash with one there.
struct Tier {
    shift: u32,
    areas: [f64; 2],
}

/// A rectangle of cells, as first and last column and row.
#[derive(Clone, Copy)]
struct Cells {
    columns: [i32; 2],
    rows: [i32; 2],
}

impl Cells {
    #[inline(always)]
    fn coarser(self, shift: u32) -> Self {
        let Self { columns: [left, right], rows: [top, bottom] } = self;
        Self { columns: [left >> shift, right >> shift], rows: [top >> shift, bottom >> shift] }
    }

    #[inline(always)]
    fn count(self) -> u64 {
        let Self { columns: [left, right], rows: [top, bottom] } = self;
        (u64::from(right.abs_diff(left)) + 1).saturating_mul(u64::from(bottom.abs_diff(top)) + 1)
    }

    /// Column and row of each, in one loop: two short ones would mispredict twice as often.
    #[inline(always)]
    fn iter(self) -> impl Iterator<Item = (i32, i32)> {
        let (mut column, mut row) = (self.columns[0], self.rows[0]);
        (0..self.count()).map(move |_| {
            let (cell, ends_row) = ((column, row), column == self.columns[1]);
            column = std::hint::select_unpredictable(ends_row, self.columns[0], column.wrapping_add(1));
            row = row.wrapping_add(i32::from(ends_row));
            cell
        })
    }
}

pub(super) struct Grid<B: Shape> {
    origin: [f64; 2],
    cells_per_unit: [f64; 2],
    columns: u32,
    bucket_mask: u32,
    /// The threshold, lowered by more than rounding can raise an IoU.
    threshold: f64,
    /// How far from its centre a kept box is listed, and a candidate looks, as a share of its side.
    listed_reach: f64,
    searched_reach: f64,
    /// The first blocks of the buckets, then the ones that continue them.
    blocks: Scratch<Block<B::Real>>,
    /// Unless boxes are upright: where each lane of each block is in the list of kept boxes.
    places: Scratch<[u32; LANES]>,
    links: Scratch<Link>,
    used_blocks: usize,
    coarse_tiers: Vec<Tier>,
}

impl<F: Real, B: Shape<Real = F>> Grid<B> {
    /// Whether the bounds above survive rounding, which they may not when an intersection underflows.
    pub fn can_hold(candidates: &[B]) -> bool {
        let least = F::MIN_POSITIVE / F::EPSILON;
        candidates.iter().fold(true, |fine, &shape| fine & !(shape.is_proper() & (shape.area() < least)))
    }

    /// A grid of the boxes in `kept`, which must not be empty, with cells that suit a sample of `candidates`.
    pub fn new(candidates: &[B], kept: &KeptList<B>, threshold: F) -> Result<Self> {
        let threshold = threshold.to_f64().min(1.0);
        let of_bounds = if B::IS_UPRIGHT { threshold } else { 0.5 * f64::from(threshold >= 0.5) };
        let [threshold, of_bounds] = [threshold, of_bounds].map(|threshold| threshold * (1.0 - 1e-5));
        let (listed_reach, searched_reach) = if of_bounds < ONE_CELL_THRESHOLD {
            let reach = (1.0 - of_bounds) / (2.0 * (1.0 + of_bounds)) + 1e-5;
            (reach, reach)
        } else {
            ((1.0 - of_bounds) / (2.0 * of_bounds), 0.0)
        };

        let sample = candidates.iter().step_by(candidates.len().div_ceil(48)).copied();
        let sample: Vec<_> = sample.filter(|shape| shape.is_proper()).chain([kept.get(0)]).map(B::bounds).collect();
        let mut values = vec![0.0; sample.len()];
        let mut quantile = |share: f64, measure: &dyn Fn(Corners<F>) -> F| {
            values.iter_mut().zip(&sample).for_each(|(value, &corners)| *value = measure(corners).to_f64());
            *values.select_nth_unstable_by((share * sample.len() as f64) as usize, f64::total_cmp).1
        };
        // Quantiles, so that outliers have no say.
        let [(x, width, box_width), (y, height, box_height)] = [0, 1].map(|axis| {
            let [low, high] =
                [0.1, 0.9].map(|share| quantile(share, &|corners| corners[axis] + corners[axis + 2]) / 2.0);
            let side = quantile(0.7, &|corners| corners[axis + 2] - corners[axis]);
            let extent = (high - low) * 1.25 + side;
            ((low + high - extent) / 2.0, extent, side)
        });
        // A cell is some multiple of a typical box: enough that a box is in few cells, more if boxes are sparse, and
        // not so much that a far-off cluster falls into a single one.
        let wanted_cells = candidates.len().div_ceil(BOXES_PER_CELL) as f64;
        let (across, down) = (width / box_width, height / box_height);
        let even_share = (across * down / wanted_cells).sqrt().max(across.max(down) / wanted_cells);
        let multiple = even_share.min(8.0).max(2.0 * listed_reach);
        let (columns, rows) = (across / multiple + 1.0, down / multiple + 1.0);
        let buckets = ((columns * rows).min(2.0 * wanted_cells) as usize).next_power_of_two();

        let mut grid = Self {
            origin: [x, y],
            cells_per_unit: [1.0 / (box_width * multiple), 1.0 / (box_height * multiple)],
            columns: columns as u32 | 1,
            bucket_mask: buckets as u32 - 1,
            threshold,
            listed_reach,
            searched_reach,
            blocks: Scratch::new(&[2 * buckets + 64])?,
            places: Scratch::new(&[2 * buckets + 64, usize::from(!B::IS_UPRIGHT)])?,
            links: Scratch::zeroed(&[2 * buckets + 64])?,
            used_blocks: buckets,
            coarse_tiers: Vec::new(),
        };
        // Coordinates near the ends of the number range can spoil the estimates. Then everything shares one cell.
        for axis in 0..2 {
            if !(grid.origin[axis].is_finite() && grid.cells_per_unit[axis].is_finite()) {
                (grid.origin[axis], grid.cells_per_unit[axis]) = (0.0, 0.0);
            }
        }
        bytemuck::fill_zeroes(&mut grid.blocks[..buckets]);
        (0..kept.len()).try_for_each(|index| grid.insert(index, kept.get(index)))?;
        Ok(grid)
    }

    /// Never decreases as `position` grows, which is all that correctness needs.
    #[inline(always)]
    fn cell(&self, axis: usize, position: f64) -> i32 {
        ((position - self.origin[axis]) * self.cells_per_unit[axis]) as i32
    }

    #[inline(always)]
    fn centre(corners: Corners<F>, axis: usize) -> f64 {
        corners[axis].to_f64() * 0.5 + corners[axis + 2].to_f64() * 0.5
    }

    #[inline(always)]
    fn cells_within(&self, corners: Corners<F>, reach: f64) -> Cells {
        Cells { columns: self.span(corners, reach, 0), rows: self.span(corners, reach, 1) }
    }

    #[inline(always)]
    fn span(&self, corners: Corners<F>, reach: f64, axis: usize) -> [i32; 2] {
        let centre = Self::centre(corners, axis);
        let reach = reach * (corners[axis + 2].to_f64() - corners[axis].to_f64()) + 4.0 * f64::EPSILON * centre.abs();
        [self.cell(axis, centre - reach), self.cell(axis, centre + reach)]
    }

    #[inline(always)]
    fn bucket(&self, shift: u32, column: i32, row: i32) -> usize {
        let cell = (row as u32).wrapping_mul(self.columns).wrapping_add(column as u32);
        (cell.wrapping_add(shift.wrapping_mul(0x9e37_79b9)) & self.bucket_mask) as usize
    }

    /// The finest cell of a box's centre.
    #[inline(always)]
    pub fn home(&self, shape: B) -> [i32; 2] {
        let corners = shape.bounds();
        [self.cell(0, Self::centre(corners, 0)), self.cell(1, Self::centre(corners, 1))]
    }

    /// Whether the buckets outgrow L2, so that [`Self::prefetch`] pays.
    pub fn is_large(&self) -> bool {
        self.bucket_mask as usize * size_of::<Block<F>>() > 256 << 10
    }

    #[inline(always)]
    pub fn prefetch(&self, [column, row]: [i32; 2]) {
        let bucket = self.bucket(0, column, row);
        for field in &self.blocks[bucket] {
            prefetch(field);
        }
        prefetch(&self.links[bucket]);
    }

    /// `place` is its index in the list of kept boxes.
    #[inline(always)]
    pub fn insert(&mut self, place: usize, shape: B) -> Result<()> {
        let (mut cells, mut shift) = (self.cells_within(shape.bounds(), self.listed_reach), 0);
        while cells.count() > MOST_CELLS_PER_BOX {
            (cells, shift) = (cells.coarser(2), shift + 2);
        }
        if shift > 0 {
            self.note_coarse(shift, shape.area().to_f64());
        }
        for (column, row) in cells.iter() {
            let bucket = self.bucket(shift, column, row);
            let len = self.links[bucket].len as usize;
            if len > 0 && len.is_multiple_of(LANES) {
                self.extend(bucket)?;
            }
            let last = self.last_block(bucket);
            kept::put(&mut self.blocks[last], len, shape);
            if !B::IS_UPRIGHT {
                self.places[last][len % LANES] = place as u32;
            }
            self.links[bucket].len += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn last_block(&self, bucket: usize) -> usize {
        bucket.max(self.links[bucket].last as usize)
    }

    fn note_coarse(&mut self, shift: u32, area: f64) {
        // An IoU is at most the ratio of the two areas.
        let areas = [area * self.threshold, area / self.threshold];
        match self.coarse_tiers.iter_mut().find(|tier| tier.shift == shift) {
            Some(tier) => tier.areas = [tier.areas[0].min(areas[0]), tier.areas[1].max(areas[1])],
            None => self.coarse_tiers.push(Tier { shift, areas }),
        }
    }

    fn extend(&mut self, bucket: usize) -> Result<()> {
        let fresh = self.used_blocks;
        if fresh == self.blocks.len() {
            self.blocks.grow(2 * fresh)?;
            self.places.grow(2 * self.places.len())?;
            self.links.grow(2 * fresh)?;
        }
        let last = self.last_block(bucket);
        self.blocks[fresh] = [[F::ZERO; LANES]; 5];
        self.links[fresh].next = 0;
        (self.links[last].next, self.links[bucket].last) = (fresh as u32, fresh as u32);
        self.used_blocks += 1;
        Ok(())
    }

    #[inline(always)]
    fn bucket_suppresses<S: Simd>(&self, mut block: usize, candidate: &Candidate<S, B>, all: &KeptList<B>) -> bool {
        while !candidate.is_suppressed_by(&self.blocks[block], |lane| all.get(self.places[block][lane] as usize)) {
            block = self.links[block].next as usize;
            if block == 0 {
                return false;
            }
        }
        true
    }

    /// `home` is the candidate's [`Self::home`], and `all` lists the same boxes as this grid.
    #[inline(always)]
    pub fn suppresses<S: Simd>(&self, candidate: &Candidate<S, B>, [column, row]: [i32; 2], all: &KeptList<B>) -> bool {
        if self.bucket_suppresses(self.bucket(0, column, row), candidate, all) {
            return true;
        }
        let area = candidate.shape.area().to_f64();
        let tiers = self.coarse_tiers.iter().filter(|tier| tier.areas[0] <= area && area <= tier.areas[1]);
        if self.searched_reach == 0.0 {
            for Tier { shift, .. } in tiers {
                if self.bucket_suppresses(self.bucket(*shift, column >> shift, row >> shift), candidate, all) {
                    return true;
                }
            }
            return false;
        }
        let cells = self.cells_within(candidate.shape.bounds(), self.searched_reach);
        if cells.count() > (all.len() / LANES) as u64 {
            return all.suppresses(candidate);
        }
        for shift in [0].into_iter().chain(tiers.map(|tier| tier.shift)) {
            for (other_column, other_row) in cells.coarser(shift).iter() {
                let is_home = (shift, other_column, other_row) == (0, column, row);
                if !is_home && self.bucket_suppresses(self.bucket(shift, other_column, other_row), candidate, all) {
                    return true;
                }
            }
        }
        false
    }
}
