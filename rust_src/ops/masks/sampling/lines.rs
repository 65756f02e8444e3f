//! Blends stretched lines into the rows of a result.

use fearless_simd::Simd;

use crate::real::{Real, V};
use crate::vector::{Lanes, Vector};

/// Remembers which rows of a mask lie in four buffers, as a result is made from top to bottom.
pub(super) struct Slots([usize; 4]);

impl Slots {
    pub const EMPTY: Self = Self([usize::MAX; 4]);

    /// The slot for `row`, which is one of a tap's `cells`, and whether the caller must now fill it.
    #[inline(always)]
    pub fn place(&mut self, row: usize, cells: &[usize; 4]) -> (usize, bool) {
        if let Some(slot) = self.0.iter().position(|&held| held == row) {
            return (slot, false);
        }
        let slot = self.0.iter().position(|held| !cells.contains(held)).expect("at most three others are needed");
        self.0[slot] = row;
        (slot, true)
    }
}

/// One vector of a row, from that of each line that its tap reads. There are `PAIRS` pairs of those.
#[inline(always)]
pub(super) fn blend<S: Simd, F: Real, const PAIRS: usize>(simd: S, lines: [&Lanes<F>; 4], weights: &[F; 4]) -> V<F, S> {
    macro_rules! term {
        ($nth:literal) => {
            V::<F, S>::load(simd, lines[$nth]) * V::<F, S>::splat(simd, weights[$nth])
        };
    }
    if PAIRS == 1 { term!(0) + term!(1) } else { (term!(0) + term!(1)) + (term!(2) + term!(3)) }
}
