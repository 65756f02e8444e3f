//! Finds the group of each box of one label, with the list and the grid of NMS.
//!
//! NMS stops at the first kept box that suppresses a candidate. Here all are visited, to find the best.
//!
//! The box of a weighted group moves as members join. So what is listed is an envelope around it, with room to move in.
//! A box that leaves its envelope is listed again, and the old entry stays: it still leads to the same group.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::super::grid::Grid;
use super::super::kept_boxes::{Candidate, KeptList, Threshold};
use super::super::nms_box::NmsBox;
use super::MergeMethod;
use super::group::Group;
use crate::cpu::simd::dispatch;
use crate::geometry::boxes::{self, Corners};
use crate::real::Real;
use crate::{OverlapMetric, Result, memory};

/// A grid pays for itself once this many groups are listed, if `GRID_MIN_CANDIDATES` are still to come.
const LIST_MAX_GROUPS: usize = 192;
const GRID_MIN_CANDIDATES: usize = 400;
/// After this many suppressors, the best is found sooner from the top of the list.
const MOST_VISITS: usize = 64;
/// An envelope reaches beyond its box by this share of each side.
const MARGIN: f64 = 0.1;
/// It lasts while the box stays inside, with an area within this factor of the one that was listed.
const AREA_SLACK: f64 = 1.25;
/// For a slack of `s`, the limit that it sets on an overlap is then at least `1 / (s² + s - 1)` of that overlap.
const LIMIT_SHARE: f64 = 0.55;

/// Bounds around a box, and the area of that box.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Envelope<F, const BY_SMALLER: bool>([F; 5]);

impl<F: Real, const BY_SMALLER: bool> NmsBox for Envelope<F, BY_SMALLER> {
    type Real = F;
    const IS_UPRIGHT: bool = false;
    const METRIC: OverlapMetric = if BY_SMALLER { OverlapMetric::Ios } else { OverlapMetric::Iou };

    #[inline(always)]
    fn bounds(self) -> Corners<F> {
        let [x1, y1, x2, y2, _] = self.0;
        [x1, y1, x2, y2]
    }
    #[inline(always)]
    fn area(self) -> F {
        self.0[4]
    }
    /// For envelopes that are [`Self::tight`].
    #[inline(always)]
    fn overlap(self, other: Self) -> F {
        let shared = boxes::intersection(self.bounds(), other.bounds());
        shared / Self::METRIC.whole_area(shared, [self.area(), other.area()])
    }
}

impl<F: Real, const BY_SMALLER: bool> Envelope<F, BY_SMALLER> {
    #[inline(always)]
    fn tight(corners @ [x1, y1, x2, y2]: Corners<F>) -> Self {
        Self([x1, y1, x2, y2, boxes::area(corners)])
    }

    #[inline(always)]
    fn widened(self) -> Self {
        let [x1, y1, x2, y2, area] = self.0;
        let (across, down) = ((x2 - x1) * F::from_f64(MARGIN), (y2 - y1) * F::from_f64(MARGIN));
        let wider = Self([x1 - across, y1 - down, x2 + across, y2 + down, area]);
        if wider.is_proper() { wider } else { self }
    }

    #[inline(always)]
    fn holds(self, other: Self) -> bool {
        let ([x1, y1, x2, y2, listed], [left, top, right, bottom, area]) = (self.0, other.0);
        let slack = F::from_f64(AREA_SLACK);
        let has_like_area = (listed <= slack * area) & (area <= slack * listed);
        (x1 <= left) & (y1 <= top) & (right <= x2) & (bottom <= y2) & has_like_area
    }

    /// For each of `members`, which come best first, writes the index of the best member of its group. With `weights`
    /// the groups are weighted, and without they are unions. `threshold` is 0 or more.
    #[inline(never)]
    pub fn lead(members: &[Corners<F>], weights: Option<&[f64]>, threshold: F, leaders: &mut [u32]) -> Result<()> {
        leaders.iter_mut().zip(0..).for_each(|(leader, own)| *leader = own);
        if threshold >= F::ONE {
            return Ok(());
        }
        let members = memory::collect(members.iter().map(|&corners| Self::tight(corners)))?;
        let limit = if weights.is_some() { threshold * F::from_f64(LIMIT_SHARE) } else { threshold };
        let mut index = Index {
            threshold: Threshold { overlap: threshold, limit },
            list: KeptList::new(members.len())?,
            grid: None,
            groups: memory::with_capacity(members.len())?,
            members: &members,
        };
        dispatch!(simd => match weights {
            Some(weights) => index.fuse(simd, weights, leaders),
            None => index.unite(simd, leaders),
        })
    }
}

/// The groups so far.
struct Index<'a, B: NmsBox> {
    members: &'a [B],
    threshold: Threshold<B>,
    /// Each member adds at most one entry.
    list: KeptList<B>,
    grid: Option<Grid<B>>,
    /// The group of each entry of the list.
    groups: Vec<u32>,
}

/// A weighted group.
struct Fusion<B> {
    leader: u32,
    sums: Group,
    envelope: B,
}

impl<F: Real, const BY_SMALLER: bool> Index<'_, Envelope<F, BY_SMALLER>> {
    /// Lists a group, on the turn of member `nth`.
    #[inline(never)]
    fn push(&mut self, envelope: Envelope<F, BY_SMALLER>, group: usize, nth: usize) -> Result<()> {
        self.list.push(envelope);
        self.groups.push(group as u32);
        if let Some(grid) = &mut self.grid {
            grid.push(&self.list)?;
        } else if self.list.len() == LIST_MAX_GROUPS && self.members.len() - nth >= GRID_MIN_CANDIDATES {
            self.grid = Some(Grid::new(self.members, &self.list, self.threshold)?);
        }
        Ok(())
    }

    /// Calls `visit` with every group that may clash with the candidate, until it returns true. Tells whether it did.
    #[inline(always)]
    fn any<S: Simd>(
        &mut self,
        candidate: &Candidate<S, Envelope<F, BY_SMALLER>>,
        mut visit: impl FnMut(u32) -> bool,
    ) -> Result<bool> {
        let at_place = |place: usize| visit(self.groups[place]);
        let Some(grid) = &mut self.grid else { return Ok(self.list.any(candidate, at_place)) };
        let has_stopped = grid.any(candidate, grid.home(candidate.shape), &self.list, at_place);
        grid.adapt(&self.list)?;
        Ok(has_stopped)
    }

    /// A group is named by its leader. Envelopes are tight, so every one that is visited does clash.
    #[inline(always)]
    fn unite<S: Simd>(&mut self, simd: S, leaders: &mut [u32]) -> Result<()> {
        for (nth, (&shape, leader)) in self.members.iter().zip(leaders).enumerate() {
            if !shape.is_proper() {
                continue;
            }
            let (candidate, mut visits) = (Candidate::new(simd, shape, self.threshold), 0);
            let asks_the_list = self.grid.is_none()
                || self.any(&candidate, |group| {
                    (*leader, visits) = (group.min(*leader), visits + 1);
                    visits == MOST_VISITS
                })?;
            if asks_the_list {
                self.list.any(&candidate, |place| {
                    *leader = self.groups[place];
                    true
                });
            }
            if *leader as usize == nth {
                self.push(shape, nth, nth)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn fuse<S: Simd>(&mut self, simd: S, weights: &[f64], leaders: &mut [u32]) -> Result<()> {
        let mut fusions = memory::with_capacity::<Fusion<Envelope<F, BY_SMALLER>>>(leaders.len())?;
        // Their boxes so far. These are read far more often than the rest, so they lie together.
        let mut fused = memory::with_capacity::<Envelope<F, BY_SMALLER>>(leaders.len())?;
        for (nth, ((&shape, &weight), leader)) in self.members.iter().zip(weights).zip(leaders).enumerate() {
            if !shape.is_proper() {
                continue;
            }
            let (mut most, mut best) = (self.threshold.overlap, None);
            self.any(&Candidate::new(simd, shape, self.threshold), |group| {
                let overlap = fused[group as usize].overlap(shape);
                if overlap > most || (overlap == most && Some(group) < best) {
                    (most, best) = (overlap, Some(group));
                }
                false
            })?;
            let Some(group) = best else {
                let (sums, envelope) = (Group::new(shape.bounds(), weight), shape.widened());
                self.push(envelope, fusions.len(), nth)?;
                fusions.push(Fusion { leader: *leader, sums, envelope });
                fused.push(shape);
                continue;
            };
            let fusion = &mut fusions[group as usize];
            fusion.sums.add(MergeMethod::Weighted, shape.bounds(), weight);
            let moved = Envelope::tight(fusion.sums.corners.map(F::from_f64));
            (*leader, fused[group as usize]) = (fusion.leader, moved);
            if !fusion.envelope.holds(moved) && moved.is_proper() {
                fusion.envelope = moved.widened();
                self.push(fusion.envelope, group as usize, nth)?;
            }
        }
        Ok(())
    }
}
