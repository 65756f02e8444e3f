//! The separable weights of every RoI, worked out once for all channels.

use std::ops::Range;

use super::schedule::{Footprint, Window};
use crate::cpu::executor;
use crate::ops::roi::bins::BinWeights;
use crate::ops::roi::regions::RoiSet;
use crate::real::Real;
use crate::{Result, memory};

#[derive(Clone, Copy)]
pub(super) struct Tap<F> {
    pub pixel: u32,
    /// For a column: its place in the RoI's line, which holds just the columns that are read.
    pub slot: u32,
    pub weight: F,
}

/// What a column of the map gets of a bin's gradient.
#[derive(Clone, Copy)]
pub(super) struct Share<F> {
    pub column: u32,
    pub bin: u32,
    pub weight: F,
}

/// The taps of one axis. Every bin has room for `per_bin`, so that loops over them are predictable; the unused ones
/// come last, with weight zero and the line's spare slot 0.
#[derive(Clone, Copy)]
pub(super) struct AxisTaps<'a, F> {
    pub taps: &'a [Tap<F>],
    pub bins: usize,
    pub per_bin: usize,
}

impl<'a, F: Real> AxisTaps<'a, F> {
    #[inline(always)]
    pub fn padded(&self, bin: usize) -> &'a [Tap<F>] {
        &self.taps[bin * self.per_bin..][..self.per_bin]
    }

    /// The taps of a bin, without the unused ones.
    #[inline(always)]
    pub fn of(&self, bin: usize) -> &'a [Tap<F>] {
        let taps = self.padded(bin);
        &taps[..taps.iter().filter(|tap| tap.slot != 0).count()]
    }
}

#[derive(Clone, Copy)]
pub(super) struct RoiTaps<'a, F> {
    pub rows: AxisTaps<'a, F>,
    pub columns: AxisTaps<'a, F>,
    /// The stretches of columns that make up the line, from slot 1 on.
    pub stretches: &'a [Range<usize>],
    /// The length of the line, with its spare slot.
    pub slots: usize,
    /// The taps of the columns again, by column. Empty unless made [`for_backward`](Weights::for_backward).
    pub shares: &'a [Share<F>],
}

struct Entry {
    taps: [Range<usize>; 2],
    per_bin: [usize; 2],
    stretches: Range<usize>,
    slots: usize,
    shares: Range<usize>,
}

/// The RoIs that one task has weighed.
#[derive(Default)]
struct Batch<F> {
    entries: Vec<Entry>,
    footprints: Vec<Footprint>,
    taps: Vec<Tap<F>>,
    stretches: Vec<Range<usize>>,
    shares: Vec<Share<F>>,
}

const BATCH: usize = 32;

pub(crate) struct Weights<F> {
    batches: Vec<Batch<F>>,
    bins: [usize; 2],
    pub footprints: Vec<Footprint>,
}

impl<F: Real> Weights<F> {
    pub fn new(set: &RoiSet) -> Result<Self> {
        Self::weigh(set, false)
    }

    pub fn for_backward(set: &RoiSet) -> Result<Self> {
        Self::weigh(set, true)
    }

    fn weigh(set: &RoiSet, with_shares: bool) -> Result<Self> {
        let cycles = set.rois.len().saturating_mul(set.bins[0] + set.bins[1]).saturating_mul(100);
        let mut batches = executor::map(set.rois.len().div_ceil(BATCH), cycles, |number| {
            let rois = &set.rois[number * BATCH..set.rois.len().min((number + 1) * BATCH)];
            let mut batch = Batch::<F>::default();
            (batch.entries, batch.footprints) =
                (memory::with_capacity(rois.len())?, memory::with_capacity(rois.len())?);
            memory::reserve(&mut batch.taps, (set.bins[0] + set.bins[1]).saturating_mul(4 * rois.len()))?;
            let mut weights: [BinWeights; 2] = Default::default();
            for roi in rois {
                set.weigh(roi, &mut weights)?;
                batch.push(&weights, set.bins)?;
                if with_shares {
                    batch.share(&weights[1])?;
                }
            }
            Ok(batch)
        })?;
        let mut footprints = memory::with_capacity(set.rois.len())?;
        batches.iter_mut().for_each(|batch| footprints.append(&mut batch.footprints));
        Ok(Self { batches, bins: set.bins, footprints })
    }

    /// `None` if the RoI reads no pixel.
    #[inline(always)]
    pub(super) fn of(&self, roi: usize) -> Option<RoiTaps<'_, F>> {
        let batch = &self.batches[roi / BATCH];
        let entry = &batch.entries[roi % BATCH];
        let axis = |axis: usize| AxisTaps {
            taps: &batch.taps[entry.taps[axis].clone()],
            bins: self.bins[axis],
            per_bin: entry.per_bin[axis],
        };
        let (stretches, shares) = (&batch.stretches[entry.stretches.clone()], &batch.shares[entry.shares.clone()]);
        (!stretches.is_empty()).then(|| RoiTaps {
            rows: axis(0),
            columns: axis(1),
            stretches,
            slots: entry.slots,
            shares,
        })
    }

    /// The longest line among `rois`.
    pub fn most_slots(&self, rois: &[usize]) -> usize {
        rois.iter().map(|roi| self.batches[roi / BATCH].entries[roi % BATCH].slots).max().unwrap_or(1)
    }
}

impl<F: Real> Batch<F> {
    /// Gives the last RoI its shares.
    fn share(&mut self, columns: &BinWeights) -> Result<()> {
        let first = self.shares.len();
        for (taps, bin) in columns.bins().zip(0..) {
            memory::reserve(&mut self.shares, taps.len())?;
            self.shares.extend(taps.iter().map(|&(column, weight)| Share { column, bin, weight: F::from_f64(weight) }));
        }
        self.shares[first..].sort_unstable_by_key(|share| u64::from(share.column) << 32 | u64::from(share.bin));
        self.entries.last_mut().expect("it has been pushed").shares = first..self.shares.len();
        Ok(())
    }

    fn push(&mut self, weights: &[BinWeights; 2], bins: [usize; 2]) -> Result<()> {
        let per_bin = [0, 1].map(|axis| weights[axis].bins().map(<[_]>::len).max().unwrap_or(0));
        let first_stretch = self.stretches.len();
        let mut entry =
            Entry { taps: [0..0, 0..0], per_bin, stretches: first_stretch..first_stretch, slots: 1, shares: 0..0 };
        if per_bin.contains(&0) {
            self.entries.push(entry);
            self.footprints.push(Footprint::default());
            return Ok(());
        }

        let mut reach = [(usize::MAX, 0); 2];
        // The stretch being built, and its first slot.
        let (mut stretch, mut base) = (0..0, 1);
        for axis in 0..2 {
            memory::reserve(&mut self.taps, bins[axis].saturating_mul(per_bin[axis]))?;
            let first_tap = self.taps.len();
            for bin in weights[axis].bins() {
                for &(pixel, weight) in bin {
                    let at = pixel as usize;
                    reach[axis] = (reach[axis].0.min(at), reach[axis].1.max(at + 1));
                    let mut slot = 1;
                    if axis == 1 {
                        // Reading one unused column is cheaper than starting a new stretch.
                        if stretch.is_empty() || at < stretch.start || at > stretch.end + 1 {
                            base += stretch.len();
                            memory::reserve(&mut self.stretches, 2)?; // This one, and the last.
                            self.stretches.extend(Some(stretch).filter(|stretch| !stretch.is_empty()));
                            stretch = at..at;
                        }
                        stretch.end = stretch.end.max(at + 1);
                        slot = base + at - stretch.start;
                    }
                    self.taps.push(Tap { pixel, slot: slot as u32, weight: F::from_f64(weight) });
                }
                self.taps
                    .extend(std::iter::repeat_n(Tap { pixel: 0, slot: 0, weight: F::ZERO }, per_bin[axis] - bin.len()));
            }
            entry.taps[axis] = first_tap..self.taps.len();
        }
        entry.slots = base + stretch.len();
        self.stretches.push(stretch);
        entry.stretches.end = self.stretches.len();

        let [rows, columns] = reach.map(|(start, end)| start..end);
        let reads = weights[0].bins().map(<[_]>::len).sum::<usize>() * (entry.slots + 8 * (entry.stretches.len() - 1));
        self.footprints.push(Footprint { window: Window { rows, columns }, reads });
        self.entries.push(entry);
        Ok(())
    }
}
