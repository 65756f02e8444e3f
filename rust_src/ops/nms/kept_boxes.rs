//! Kept boxes, stored so that a candidate is tested against a vector of them at once.

use fearless_simd::Simd;

use super::nms_box::{Corridor, NmsBox};
use crate::memory::Scratch;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Mask, SetBits, Vector};
use crate::{OverlapMetric, Result};

/// The bounds and area of a vector of boxes. Unused lanes are zero, and such a box overlaps nothing.
pub(super) type Block<F> = [Lanes<F>; 5];

#[inline(always)]
pub(super) fn put<B: NmsBox>(block: &mut Block<B::Real>, lane: usize, shape: B) {
    for (field, value) in block.iter_mut().zip(shape.bounds()) {
        field[lane % LANES] = value;
    }
    block[4][lane % LANES] = shape.area();
}

/// A threshold of 0 or more.
#[derive(Clone, Copy)]
pub(super) struct Threshold<B: NmsBox> {
    pub overlap: B::Real,
    /// What [`Candidate::overlaps`] must be above for one box to suppress another.
    pub limit: B::Real,
}

impl<B: NmsBox> Threshold<B> {
    #[inline(always)]
    pub fn new(overlap: B::Real) -> Self {
        Self { overlap, limit: B::limit_for(overlap) }
    }
}

/// A proper box and a threshold, spread over all lanes.
#[derive(Clone, Copy)]
pub(super) struct Candidate<S: Simd, B: NmsBox> {
    simd: S,
    pub shape: B,
    threshold: B::Real,
    corners: [V<B::Real, S>; 4],
    area: V<B::Real, S>,
    least_overlap: V<B::Real, S>,
    /// It counts only if the box is thin. An `Option` would keep the compiler from holding a candidate in registers.
    corridor: Corridor<B::Real>,
    is_thin: bool,
}

impl<S: Simd, B: NmsBox> Candidate<S, B> {
    #[inline(always)]
    pub fn new(simd: S, shape: B, threshold: Threshold<B>) -> Self {
        let ([x1, y1, x2, y2], corridor) = (shape.bounds(), shape.corridor(threshold.limit));
        Self {
            simd,
            shape,
            threshold: threshold.overlap,
            corners: [
                Vector::splat(simd, x1),
                Vector::splat(simd, y1),
                Vector::splat(simd, x2),
                Vector::splat(simd, y2),
            ],
            area: Vector::splat(simd, shape.area()),
            least_overlap: Vector::splat(simd, threshold.limit),
            corridor: corridor.unwrap_or(Corridor { normal: [Real::ZERO; 2], limits: [Real::ZERO; 2] }),
            is_thin: corridor.is_some(),
        }
    }

    /// For upright boxes the overlap, rounded exactly as [`NmsBox::overlap`] wherever that is positive. For others, a
    /// limit on it: see [`NmsBox::limit_for`].
    #[inline(always)]
    pub fn overlaps(&self, block: &Block<B::Real>) -> V<B::Real, S> {
        if B::METRIC == OverlapMetric::ProbIou {
            return self.area_ratios_within_reach(block);
        }
        let (simd, [x1, y1, x2, y2]) = (self.simd, self.corners);
        let width = x2.min(Vector::load(simd, &block[2])) - x1.max(Vector::load(simd, &block[0]));
        let height = y2.min(Vector::load(simd, &block[3])) - y1.max(Vector::load(simd, &block[1]));
        // One clamp is enough: with a negative height the ratio is not positive.
        let (mut shared, areas) =
            (width.max(Vector::splat(simd, Real::ZERO)) * height, V::<B::Real, S>::load(simd, &block[4]));
        if !B::IS_UPRIGHT {
            shared = shared.min(areas.min(self.area));
        }
        match B::METRIC {
            OverlapMetric::Ios => shared / areas.min(self.area),
            _ => shared / (areas + self.area - shared),
        }
    }

    /// The two limits of [`gaussian`](super::gaussian): the smaller area over the larger, or 0 if they are too far apart.
    #[inline(always)]
    fn area_ratios_within_reach(&self, block: &Block<B::Real>) -> V<B::Real, S> {
        let areas = V::<B::Real, S>::load(self.simd, &block[4]);
        let mut ratios = areas.min(self.area) / areas.max(self.area);
        for axis in 0..2 {
            let (start, end) = (self.corners[axis], self.corners[axis + 2]);
            let other_start = V::<B::Real, S>::load(self.simd, &block[axis]);
            let other_end = V::<B::Real, S>::load(self.simd, &block[axis + 2]);
            let (side, other_side) = (end - start, other_end - other_start);
            let twice_distance = (start - other_start) + (end - other_end);
            let is_near = (twice_distance * twice_distance).le(side * side + other_side * other_side);
            ratios = Vector::select(is_near, ratios, Vector::splat(self.simd, Real::ZERO));
        }
        ratios
    }

    /// Whether a box of `block` suppresses this one. Unless boxes are upright, `clashes` decides that for each lane
    /// that passes [`Self::overlaps`].
    ///
    /// A debug build gives each inlined copy its own room on the stack, which would be more than a thread has.
    #[cfg_attr(debug_assertions, inline)]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn any_in(&self, block: &Block<B::Real>, clashes: impl FnMut(usize) -> bool) -> bool {
        if !B::IS_UPRIGHT && self.is_thin {
            let near = self.centres_in_corridor(block);
            return near != 0 && SetBits((near & self.suspects(block).bits()).into()).any(clashes);
        }
        if B::IS_UPRIGHT { self.suspects(block).any() } else { self.suspects(block).lanes().any(clashes) }
    }

    #[inline(always)]
    fn suspects(&self, block: &Block<B::Real>) -> impl Mask {
        self.overlaps(block).gt(self.least_overlap)
    }

    /// A bit for each lane.
    #[inline(always)]
    fn centres_in_corridor(&self, block: &Block<B::Real>) -> u16 {
        let Corridor { normal, limits } = self.corridor;
        let mut places = V::<B::Real, S>::splat(self.simd, Real::ZERO);
        for (lanes, factor) in block.iter().zip([normal[0], normal[1], normal[0], normal[1]]) {
            let factor = Vector::splat(self.simd, factor * B::Real::HALF);
            places = V::<B::Real, S>::load(self.simd, lanes).mul_add(factor, places);
        }
        !(places.gt(Vector::splat(self.simd, limits[1])) | V::<B::Real, S>::splat(self.simd, limits[0]).gt(places))
            .bits()
    }

    #[inline(always)]
    pub fn clashes_with(&self, other: B) -> bool {
        other.overlap(self.shape) > self.threshold
    }
}

/// All boxes that can suppress later ones, in order. Unless the search is greedy, that includes the suppressed.
pub(super) struct KeptList<B: NmsBox> {
    blocks: Scratch<Block<B::Real>>,
    shapes: Scratch<B>,
    len: usize,
}

impl<B: NmsBox> KeptList<B> {
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self { blocks: Scratch::new(&[capacity.div_ceil(LANES)])?, shapes: Scratch::new(&[capacity])?, len: 0 })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> B {
        self.shapes[index]
    }

    #[inline(always)]
    pub fn push(&mut self, shape: B) {
        let block = &mut self.blocks[self.len / LANES];
        if self.len.is_multiple_of(LANES) {
            *block = [[Real::ZERO; LANES]; 5];
        }
        put(block, self.len, shape);
        self.shapes[self.len] = shape;
        self.len += 1;
    }

    #[inline(always)]
    pub fn suppresses<S: Simd>(&self, candidate: &Candidate<S, B>) -> bool {
        self.any(candidate, |place| candidate.clashes_with(self.get(place)))
    }

    /// [`Candidate::any_in`] for all the boxes, in order. `clashes` is given their places in this list.
    #[inline(always)]
    pub fn any<S: Simd>(&self, candidate: &Candidate<S, B>, mut clashes: impl FnMut(usize) -> bool) -> bool {
        for (nth, block) in self.blocks[..self.len.div_ceil(LANES)].iter().enumerate() {
            if candidate.any_in(block, |lane| clashes(nth * LANES + lane)) {
                return true;
            }
        }
        false
    }
}
