//! Lets parallel tasks write interleaved parts of one output without `unsafe` of their own.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};

use super::ViewMut;
use crate::{Result, memory};

/// An output cut along its first `N` axes into tiles, each of which can be claimed once.
pub(crate) struct Tiles<'a, const N: usize> {
    whole: ViewMut<'a>,
    tile: [usize; N],
    counts: [usize; N],
    claimed: Vec<AtomicBool>,
}

impl<'a, const N: usize> Tiles<'a, N> {
    /// `tile` is a tile's size along each cut axis. The last tile of an axis may be smaller.
    pub fn new(whole: ViewMut<'a>, tile: [usize; N]) -> Result<Self> {
        let counts: [usize; N] = std::array::from_fn(|axis| whole.shape()[axis].div_ceil(tile[axis]));
        let claimed = memory::collect((0..counts.iter().product()).map(|_| AtomicBool::new(false)))?;
        Ok(Self { whole, tile, counts, claimed })
    }

    /// The tile at `position`, counted in tiles. Panics if it has been claimed before.
    #[inline]
    pub fn claim(&self, position: [usize; N]) -> ViewMut<'a> {
        // The copy of the whole view is cut down to a tile that no other view has before anyone sees it.
        let mut view =
            ViewMut { data: self.whole.data, layout: self.whole.layout, gpu: self.whole.gpu, borrow: PhantomData };
        let mut flag = 0;
        // The first axis varies fastest: a task mostly walks along it, and so keeps to its own cache lines of flags.
        for axis in (0..N).rev() {
            assert!(position[axis] < self.counts[axis]);
            flag = flag * self.counts[axis] + position[axis];
            let start = position[axis] * self.tile[axis];
            view = view.narrow(axis, start..self.whole.shape()[axis].min(start + self.tile[axis]));
        }
        assert!(!self.claimed[flag].swap(true, Ordering::Relaxed), "a tile was claimed twice");
        view
    }
}

impl ViewMut<'_> {
    /// The parts before and from `index` of `axis`, for tiles that are not all of one size.
    pub(crate) fn split_at(self, axis: usize, index: usize) -> (Self, Self) {
        // The two copies of the view are cut down to parts that share no element.
        let (twin, len) =
            (Self { data: self.data, layout: self.layout, gpu: self.gpu, borrow: PhantomData }, self.shape()[axis]);
        (twin.narrow(axis, 0..index), self.narrow(axis, index..len))
    }
}
