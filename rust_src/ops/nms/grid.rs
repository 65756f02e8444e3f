//! A spatial index of kept boxes, for when there are too many to scan.
//!
//! An IoU above `t` bounds the distance between two centres, along each axis, by `(1 - t) / 2t` of either box's side.
//! So a kept box is listed in every cell within that reach, and a candidate looks in the one cell of its centre. As `t`
//! nears 0 that reach grows without limit; there each box reaches `(1 - t) / 2(1 + t)` of its own side instead, and a
//! candidate looks in every cell that it reaches.
//!
//! Of rotated boxes only the upright bounds are known here. At an IoU above 0.5 a box holds the other's centre, and below
//! that their bounds at least meet: the two cases above, at `t` = 0.5 and 0. The other metrics also need only that bounds meet.
//!
//! Cells suit the typical box of a sample. One that is far larger or smaller along an axis goes into a tier whose cells
//! suit it, and a candidate looks only in the tiers that hold boxes of about its own size. Cells wrap around a table of
//! buckets, so an outlier costs nothing. Two cells that share a bucket only cost time: any kept box is a fair one to test.
//! The typical cells have a table to themselves, so that a crowd of boxes of one size does not slow down those of another.
//!
//! By the intersection over the smaller area, boxes of any two sizes can clash, so a large candidate has to look in many
//! cells of a fine tier. Once that has cost as much as listing them again, the tier's boxes are listed in coarser cells too.

use fearless_simd::Simd;

use super::kept_boxes::{self, Block, Candidate, KeptList, Threshold};
use super::nms_box::NmsBox;
use super::tier::{Cells, Size, Table, Tier};
use crate::geometry::boxes::Corners;
use crate::memory::{self, Scratch, prefetch};
use crate::real::Real;
use crate::vector::LANES;
use crate::{OverlapMetric, Result};

/// Below this threshold, candidates look in more than one cell.
const ONE_CELL_THRESHOLD: f64 = 0.28;
const MOST_CELLS_PER_BOX: u64 = 48;
/// A side that is less than this share of the typical one would let too many boxes into a cell.
const LEAST_SHARE_OF_SIDE: f64 = 1.0 / 16.0;
/// The reach of a box to all that it overlaps, with room for rounding.
const WHOLE_BOX: f64 = 0.5 + 1e-5;
/// The table of the other tiers starts this many times smaller than the typical one, since most searches hardly use it.
const FIRST_SHARE_OF_BUCKETS: usize = 16;
/// It grows once they have put this many boxes into the average bucket.
const MOST_LOAD: usize = 8;
/// A candidate that would look in more cells of a tier than this prefers a coarser copy of it.
const MOST_CELLS_SEARCHED: u64 = 12;
/// No more copies are made once the other tiers have this many boxes in each bucket of the largest table.
const MOST_COPIED_LOAD: usize = 64;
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

pub(super) struct Grid<B: NmsBox> {
    origin: [f64; 2],
    typical_sides: [f64; 2],
    typical: Tier,
    other_tiers: Vec<Tier>,
    /// The shifts of a tier, which name it, and coarser cells that list the same boxes.
    copies: Vec<([i32; 2], Tier)>,
    /// Where copies can be made: the shifts of each kept box's tier.
    tiers_of_boxes: Vec<[i32; 2]>,
    /// How many cells candidates have looked in for want of a copy, and which copy was wanted last.
    wasted_looks: u64,
    wanted_copy: ([i32; 2], [i32; 2]),
    /// How many times a box has been listed in any but the typical cells.
    other_entries: usize,
    /// Where those cells have their buckets, which is after the typical ones.
    other_table: Table,
    most_buckets: usize,
    /// The least ratio of the sizes of two boxes that clash, lowered by more than rounding can raise it.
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
}

impl<F: Real, B: NmsBox<Real = F>> Grid<B> {
    const NESTS: bool = matches!(B::METRIC, OverlapMetric::Ios);

    /// A grid of the boxes in `kept`, which must not be empty, with cells that suit a sample of `candidates`.
    pub fn new(candidates: &[B], kept: &KeptList<B>, threshold: Threshold<B>) -> Result<Self> {
        let of_bounds = match B::METRIC {
            OverlapMetric::Iou if B::IS_UPRIGHT => threshold.overlap.to_f64(),
            OverlapMetric::Iou => 0.5 * f64::from(threshold.overlap >= F::HALF),
            _ => 0.0,
        };
        let [threshold, of_bounds] =
            [threshold.limit.to_f64(), of_bounds].map(|threshold| (threshold * (1.0 - 1e-5) - 1e-12).max(0.0));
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
            let extent = (high - low) * 1.25 + side * (2.0 * listed_reach).min(1.0);
            ((low + high - extent) / 2.0, extent, side)
        });
        // A cell is some multiple of a typical box: enough that a box is in few cells, more if boxes are sparse, and
        // not so much that a far-off cluster falls into a single one.
        let wanted_cells = candidates.len().div_ceil(BOXES_PER_CELL) as f64;
        let (across, down) = (width / box_width, height / box_height);
        let even_share = (across * down / wanted_cells).sqrt().max(across.max(down) / wanted_cells);
        let multiple = even_share.min(8.0).max(2.0 * listed_reach);
        let (columns, rows) = (across / multiple + 1.0, down / multiple + 1.0);
        let most_buckets = (2.0 * wanted_cells) as usize;

        let (mut origin, mut cells_per_unit) = ([x, y], [1.0 / (box_width * multiple), 1.0 / (box_height * multiple)]);
        // Coordinates near the ends of the number range can spoil the estimates. Then everything shares one cell.
        for axis in 0..2 {
            if !(origin[axis].is_finite() && cells_per_unit[axis].is_finite()) {
                (origin[axis], cells_per_unit[axis]) = (0.0, 0.0);
            }
        }
        let typical = Tier::typical(cells_per_unit, columns as u32, ((columns * rows) as usize).min(most_buckets));
        let mut grid = Self {
            origin,
            typical_sides: [box_width, box_height],
            typical,
            other_tiers: Vec::new(),
            copies: Vec::new(),
            tiers_of_boxes: memory::with_capacity(if Self::NESTS { candidates.len() } else { 0 })?,
            wasted_looks: 0,
            wanted_copy: ([0; 2], [0; 2]),
            other_entries: 0,
            other_table: Table { start: typical.table.len() as u32, mask: 0 },
            most_buckets,
            threshold,
            listed_reach,
            searched_reach,
            blocks: Scratch::new(&[0])?,
            places: Scratch::new(&[0])?,
            links: Scratch::new(&[0])?,
            used_blocks: 0,
        };
        grid.refill(typical.table.len().div_ceil(FIRST_SHARE_OF_BUCKETS), kept)?;
        Ok(grid)
    }

    /// Starts again with `other_buckets`, a power of two, for the other tiers.
    #[inline(never)]
    fn refill(&mut self, other_buckets: usize, kept: &KeptList<B>) -> Result<()> {
        let buckets = self.typical.table.len() + other_buckets;
        self.other_table.mask = other_buckets as u32 - 1;
        for tier in self.other_tiers.iter_mut().chain(self.copies.iter_mut().map(|(_, copy)| copy)) {
            tier.table = self.other_table;
        }
        self.blocks = Scratch::new(&[2 * buckets + 64])?;
        self.places = Scratch::new(&[2 * buckets + 64, usize::from(!B::IS_UPRIGHT)])?;
        self.links = Scratch::zeroed(&[2 * buckets + 64])?;
        (self.used_blocks, self.other_entries) = (buckets, 0);
        self.tiers_of_boxes.clear();
        bytemuck::fill_zeroes(&mut self.blocks[..buckets]);
        (0..kept.len()).try_for_each(|place| self.list(place, kept.get(place)))
    }

    /// Whether its intersections may underflow. Between two such boxes, only the need to overlap at all still holds.
    #[inline(always)]
    fn is_tiny(shape: B) -> bool {
        shape.area() < F::MIN_POSITIVE / F::EPSILON
    }

    /// The sides of rotated boxes' bounds set no limit on their IoU.
    #[inline(always)]
    fn size(shape: B) -> Size {
        let [width, height] = if B::IS_UPRIGHT { Self::sides(shape.bounds()) } else { [1.0; 2] };
        [shape.area().to_f64(), width, height]
    }

    #[inline(always)]
    fn sides(corners: Corners<F>) -> [f64; 2] {
        [corners[2].to_f64() - corners[0].to_f64(), corners[3].to_f64() - corners[1].to_f64()]
    }

    /// Never decreases as `position` grows, which is all that correctness needs.
    #[inline(always)]
    fn cell(&self, tier: &Tier, axis: usize, position: f64) -> i32 {
        ((position - self.origin[axis]) * tier.cells_per_unit[axis]) as i32
    }

    #[inline(always)]
    fn centre(corners: Corners<F>, axis: usize) -> f64 {
        corners[axis].to_f64() * 0.5 + corners[axis + 2].to_f64() * 0.5
    }

    #[inline(always)]
    fn cells_within(&self, tier: &Tier, corners: Corners<F>, reach: f64) -> Cells {
        Cells { columns: self.span(tier, corners, reach, 0), rows: self.span(tier, corners, reach, 1) }
    }

    #[inline(always)]
    fn span(&self, tier: &Tier, corners: Corners<F>, reach: f64, axis: usize) -> [i32; 2] {
        let centre = Self::centre(corners, axis);
        let reach = reach * Self::sides(corners)[axis] + 4.0 * f64::EPSILON * centre.abs();
        [self.cell(tier, axis, centre - reach), self.cell(tier, axis, centre + reach)]
    }

    #[inline(always)]
    fn cell_of_centre(&self, tier: &Tier, shape: B) -> [i32; 2] {
        let corners = shape.bounds();
        [self.cell(tier, 0, Self::centre(corners, 0)), self.cell(tier, 1, Self::centre(corners, 1))]
    }

    /// The typical cell of a box's centre.
    #[inline(always)]
    pub fn home(&self, shape: B) -> [i32; 2] {
        self.cell_of_centre(&self.typical, shape)
    }

    /// Whether the buckets outgrow L2, so that [`Self::prefetch`] pays.
    pub fn is_large(&self) -> bool {
        self.typical.table.len() * size_of::<Block<F>>() > 256 << 10
    }

    #[inline(always)]
    pub fn prefetch(&self, home: [i32; 2]) {
        let bucket = self.typical.bucket(home);
        for field in &self.blocks[bucket] {
            prefetch(field);
        }
        prefetch(&self.links[bucket]);
    }

    /// Adds the last of `kept`, whose other boxes are in this grid.
    #[inline(always)]
    pub fn push(&mut self, kept: &KeptList<B>) -> Result<()> {
        let buckets = self.other_table.len();
        if self.other_entries > MOST_LOAD * buckets && buckets < self.most_buckets {
            return self.refill((4 * buckets).min(self.most_buckets.next_power_of_two()), kept);
        }
        self.list(kept.len() - 1, kept.get(kept.len() - 1))
    }

    /// Makes the copy of a tier that was wanted last, if that would have paid for itself by now.
    #[inline(always)]
    pub fn adapt(&mut self, kept: &KeptList<B>) -> Result<()> {
        if !Self::NESTS || self.wasted_looks < 4 * kept.len() as u64 {
            return Ok(());
        }
        self.wasted_looks = 0;
        if self.other_entries > MOST_COPIED_LOAD * self.most_buckets {
            return Ok(());
        }
        let (source, shifts) = self.wanted_copy;
        let copy = self.typical.shifted(shifts, self.other_table);
        self.copies.push((source, copy));
        for place in 0..kept.len() {
            if self.tiers_of_boxes[place] == source {
                self.list_in_copy(copy, place, kept.get(place))?;
            }
        }
        Ok(())
    }

    /// `place` is its index in the list of kept boxes.
    #[inline(always)]
    fn list(&mut self, place: usize, shape: B) -> Result<()> {
        let (corners, [width, height]) = (shape.bounds(), Self::sides(shape.bounds()));
        let reach = if Self::is_tiny(shape) { self.listed_reach.max(WHOLE_BOX) } else { self.listed_reach };
        let mut cells = self.cells_within(&self.typical, corners, reach);
        let is_small = (width < LEAST_SHARE_OF_SIDE * self.typical_sides[0])
            | (height < LEAST_SHARE_OF_SIDE * self.typical_sides[1]);
        let tier = if is_small || Self::is_too_large(&self.typical, cells, corners) {
            let tier = self.other_tier_for(shape, reach);
            cells = self.cells_within(&tier, corners, reach);
            self.other_entries += cells.count() as usize;
            tier
        } else {
            Self::admit(&mut self.typical, shape, self.threshold);
            self.typical
        };
        if Self::NESTS {
            self.tiers_of_boxes.push(tier.shifts);
            for nth in 0..self.copies.len() {
                if self.copies[nth].0 == tier.shifts {
                    self.list_in_copy(self.copies[nth].1, place, shape)?;
                }
            }
        }
        self.list_in(&tier, cells, place, shape)
    }

    /// Whether a box that would be listed in these `cells` needs a coarser tier.
    #[inline(always)]
    fn is_too_large(tier: &Tier, cells: Cells, corners: Corners<F>) -> bool {
        // Beyond the last cell, a box of any size is in one. A coarser copy reaches further, and would see all of it.
        let length = |axis: usize| 1f64.at_least(Self::sides(corners)[axis] * tier.cells_per_unit[axis]);
        cells.count() > MOST_CELLS_PER_BOX || (Self::NESTS && length(0) * length(1) > MOST_CELLS_PER_BOX as f64)
    }

    #[inline(never)]
    fn list_in_copy(&mut self, copy: Tier, place: usize, shape: B) -> Result<()> {
        let cells = self.cells_within(&copy, shape.bounds(), WHOLE_BOX);
        self.other_entries += cells.count() as usize;
        self.list_in(&copy, cells, place, shape)
    }

    #[inline(always)]
    fn list_in(&mut self, tier: &Tier, cells: Cells, place: usize, shape: B) -> Result<()> {
        for (column, row) in cells.iter() {
            let bucket = tier.bucket([column, row]);
            let len = self.links[bucket].len as usize;
            if len > 0 && len.is_multiple_of(LANES) {
                self.extend(bucket)?;
            }
            let last = self.last_block(bucket);
            kept_boxes::put(&mut self.blocks[last], len, shape);
            if !B::IS_UPRIGHT {
                self.places[last][len % LANES] = place as u32;
            }
            self.links[bucket].len += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn admit(tier: &mut Tier, shape: B, threshold: f64) {
        tier.admit(Self::size(shape), threshold);
        if Self::NESTS && Self::is_tiny(shape) {
            // Rounding can make any part of it count as the whole.
            tier.least = [0.0; 3];
        }
    }

    #[inline(always)]
    fn last_block(&self, bucket: usize) -> usize {
        bucket.max(self.links[bucket].last as usize)
    }

    /// Finds or makes the tier whose cells suit `shape`, and notes that it holds such a box.
    #[inline(never)]
    fn other_tier_for(&mut self, shape: B, reach: f64) -> Tier {
        /// Scaling by more would overflow. Even that leaves every box in one cell.
        const MOST_SHIFT: f64 = 1000.0;
        let (corners, sides) = (shape.bounds(), Self::sides(shape.bounds()));
        // Tiers are a factor of four apart. Their cells are twice as long as in proportion, so a box is in fewer.
        let shift = |axis: usize| ((sides[axis] / self.typical_sides[axis]).log2() / 2.0).round() * 2.0 + 1.0;
        let shifts = [0, 1].map(|axis| shift(axis).clamp(-MOST_SHIFT, MOST_SHIFT) as i32);
        let mut tier = self.typical.shifted(shifts, self.other_table);
        while Self::is_too_large(&tier, self.cells_within(&tier, corners, reach), corners) {
            tier = self.typical.shifted(tier.shifts.map(|shift| shift + 2), self.other_table);
        }
        let at = self.other_tiers.iter().position(|other| other.shifts == tier.shifts).unwrap_or_else(|| {
            self.other_tiers.push(tier);
            self.other_tiers.len() - 1
        });
        Self::admit(&mut self.other_tiers[at], shape, self.threshold);
        self.other_tiers[at].cover(corners);
        self.other_tiers[at]
    }

    fn extend(&mut self, bucket: usize) -> Result<()> {
        let fresh = self.used_blocks;
        if fresh == self.blocks.len() {
            self.blocks.grow(fresh + fresh / 2)?;
            self.places.grow(self.places.len() + self.places.len() / 2)?;
            self.links.grow(fresh + fresh / 2)?;
        }
        let last = self.last_block(bucket);
        self.blocks[fresh] = [[F::ZERO; LANES]; 5];
        self.links[fresh].next = 0;
        (self.links[last].next, self.links[bucket].last) = (fresh as u32, fresh as u32);
        self.used_blocks += 1;
        Ok(())
    }

    #[inline(always)]
    fn any_in_bucket<S: Simd>(
        &self,
        mut block: usize,
        candidate: &Candidate<S, B>,
        clashes: &mut impl FnMut(usize) -> bool,
    ) -> bool {
        while !candidate.any_in(&self.blocks[block], |lane| clashes(self.places[block][lane] as usize)) {
            block = self.links[block].next as usize;
            if block == 0 {
                return false;
            }
        }
        true
    }

    /// Like [`KeptList::any`], but in no order, and `clashes` may be asked about a box more than once. `home` is the
    /// candidate's [`Self::home`], and `all` lists the same boxes as this grid.
    #[inline(always)]
    pub fn any<S: Simd>(
        &mut self,
        candidate: &Candidate<S, B>,
        home: [i32; 2],
        all: &KeptList<B>,
        mut clashes: impl FnMut(usize) -> bool,
    ) -> bool {
        let shape = candidate.shape;
        // Greedy NMS of upright boxes leaves too few in a cell for this test to pay.
        let looks_at_home = B::IS_UPRIGHT || Self::NESTS || self.typical.suits(Self::size(shape));
        if looks_at_home && self.any_in_bucket(self.typical.bucket(home), candidate, &mut clashes) {
            return true;
        }
        let (size, is_tiny) = (Self::size(shape), Self::is_tiny(shape));
        if self.searched_reach == 0.0 && !is_tiny {
            for tier in &self.other_tiers {
                if tier.suits(size)
                    && self.any_in_bucket(tier.bucket(self.cell_of_centre(tier, shape)), candidate, &mut clashes)
                {
                    return true;
                }
            }
            return false;
        }
        // NaN passes for any size.
        let (reach, size) =
            if is_tiny { (WHOLE_BOX, [size[0], f64::NAN, f64::NAN]) } else { (self.searched_reach, size) };
        for (nth, mut tier) in [&self.typical].into_iter().chain(&self.other_tiers).enumerate() {
            let fits = if Self::NESTS { tier.may_nest(size) } else { tier.suits(size) };
            if !fits || tier.is_away_from(shape.bounds()) {
                continue;
            }
            let (mut cells, mut is_typical) = (self.cells_within(tier, shape.bounds(), reach), nth == 0);
            if Self::NESTS && cells.count() > MOST_CELLS_SEARCHED {
                let wanted = (tier.shifts, tier.shifts_to_cover(Self::sides(shape.bounds())));
                if let Some((_, copy)) =
                    self.copies.iter().find(|(source, copy)| *source == tier.shifts && copy.is_about(wanted.1))
                {
                    (tier, cells, is_typical) = (copy, self.cells_within(copy, shape.bounds(), reach), false);
                } else {
                    self.wasted_looks += cells.count().min((all.len() / LANES) as u64);
                    self.wanted_copy = wanted;
                }
            }
            if cells.count() > (all.len() / LANES) as u64 {
                return all.any(candidate, clashes);
            }
            for (column, row) in cells.iter() {
                let is_home = is_typical && looks_at_home && [column, row] == home;
                if !is_home && self.any_in_bucket(tier.bucket([column, row]), candidate, &mut clashes) {
                    return true;
                }
            }
        }
        false
    }
}
