//! Kept boxes, stored so that a candidate is tested against a vector of them at once.

use fearless_simd::Simd;

use crate::Result;
use crate::cpu::vector::{LANES, Lanes, Mask, V, Vector};
use crate::geometry::boxes::{self, Corners};
use crate::memory::Scratch;
use crate::real::Real;

/// The x1, y1, x2, y2 and area of a vector of boxes. Unused lanes are zero, and such a box overlaps nothing.
pub(super) type Block<F> = [Lanes<F>; 5];

#[inline(always)]
pub(super) fn put<F: Real>(block: &mut Block<F>, lane: usize, corners: Corners<F>) {
    for (field, value) in block.iter_mut().zip(corners) {
        field[lane % LANES] = value;
    }
    block[4][lane % LANES] = boxes::area(corners);
}

/// A proper box and a threshold of 0 or more, spread over all lanes.
#[derive(Clone, Copy)]
pub(super) struct Candidate<S: Simd, F: Real> {
    simd: S,
    corners: [V<F, S>; 4],
    area: V<F, S>,
    threshold: V<F, S>,
}

impl<S: Simd, F: Real> Candidate<S, F> {
    #[inline(always)]
    pub fn new(simd: S, corners: Corners<F>, threshold: F) -> Self {
        let [x1, y1, x2, y2] = corners;
        Self {
            simd,
            corners: [
                Vector::splat(simd, x1),
                Vector::splat(simd, y1),
                Vector::splat(simd, x2),
                Vector::splat(simd, y2),
            ],
            area: Vector::splat(simd, boxes::area(corners)),
            threshold: Vector::splat(simd, threshold),
        }
    }

    /// Rounds exactly as [`boxes::iou`] does, wherever that is positive.
    #[inline(always)]
    pub fn is_suppressed_by(&self, block: &Block<F>) -> bool {
        let (simd, [x1, y1, x2, y2]) = (self.simd, self.corners);
        let width = x2.min(Vector::load(simd, &block[2])) - x1.max(Vector::load(simd, &block[0]));
        let height = y2.min(Vector::load(simd, &block[3])) - y1.max(Vector::load(simd, &block[1]));
        // One clamp is enough: with a negative height the ratio is not positive.
        let intersection = width.max(Vector::splat(simd, F::ZERO)) * height;
        let union = V::<F, S>::load(simd, &block[4]) + self.area - intersection;
        (intersection / union).gt(self.threshold).any()
    }
}

/// All kept boxes, in order.
pub(super) struct KeptList<F> {
    blocks: Scratch<Block<F>>,
    len: usize,
}

impl<F: Real> KeptList<F> {
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self { blocks: Scratch::new(&[capacity.div_ceil(LANES)])?, len: 0 })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Corners<F> {
        std::array::from_fn(|field| self.blocks[index / LANES][field][index % LANES])
    }

    #[inline(always)]
    pub fn push(&mut self, corners: Corners<F>) {
        let block = &mut self.blocks[self.len / LANES];
        if self.len.is_multiple_of(LANES) {
            *block = [[F::ZERO; LANES]; 5];
        }
        put(block, self.len, corners);
        self.len += 1;
    }

    #[inline(always)]
    pub fn suppresses<S: Simd>(&self, candidate: &Candidate<S, F>) -> bool {
        for block in &self.blocks[..self.len.div_ceil(LANES)] {
            if candidate.is_suppressed_by(block) {
                return true;
            }
        }
        false
    }
}
