//! One mask's runs.

use std::sync::{Arc, OnceLock};

use crate::ops::masks::bits::Bounds;
use crate::{Result, memory};

#[derive(Debug)]
pub(super) struct Mask {
    /// The first pixel of each run and one past its last, counted down one column after another. No run is empty, and no
    /// two touch, so equal masks have equal runs.
    pub runs: Box<[[u32; 2]]>,
    pub area: u32,
    bounds: OnceLock<Bounds>,
}

impl PartialEq for Mask {
    fn eq(&self, other: &Self) -> bool {
        self.runs == other.runs
    }
}

impl Eq for Mask {}

impl Mask {
    /// `runs` must already be as that field describes.
    pub fn new(runs: Vec<[u32; 2]>) -> Arc<Self> {
        let area = runs.iter().map(|[start, end]| end - start).sum();
        Arc::new(Self { runs: runs.into(), area, bounds: OnceLock::new() })
    }

    /// Of runs in ascending order of their starts. They may be empty, touch or overlap.
    pub fn joining(mut runs: Vec<[u32; 2]>) -> Arc<Self> {
        runs.retain(|[start, end]| start < end);
        runs.dedup_by(|next, kept| {
            let meets = next[0] <= kept[1];
            if meets {
                kept[1] = kept[1].max(next[1]);
            }
            meets
        });
        Self::new(runs)
    }

    pub fn union<'a>(members: impl Iterator<Item = &'a Self> + Clone) -> Result<Arc<Self>> {
        let mut runs = memory::with_capacity(members.clone().map(|member| member.runs.len()).sum())?;
        members.for_each(|member| runs.extend_from_slice(&member.runs));
        // This sort merges the members' runs, as it finds each in order.
        runs.sort_by_key(|run| run[0]);
        Ok(Self::joining(runs))
    }

    /// The background of an image of so many `pixels`.
    pub fn inverse(&self, pixels: u32) -> Result<Arc<Self>> {
        let mut gaps = memory::filled([0, pixels], self.runs.len() + 1)?;
        let edges = self.runs.as_flattened();
        gaps.as_flattened_mut()[1..=edges.len()].copy_from_slice(edges);
        Ok(Self::joining(gaps))
    }

    pub fn bounds(&self, height: u32) -> Bounds {
        *self.bounds.get_or_init(|| {
            let Some((first, last)) = self.runs.first().zip(self.runs.last()) else { return Bounds::default() };
            let (mut top, mut bottom) = (height, 0);
            for &[start, end] in &self.runs {
                let from = start % height;
                let to = from + (end - start);
                // A run that goes on in the next column has both the last row and the first.
                (top, bottom) = (if to > height { 0 } else { top.min(from) }, bottom.max(to.min(height)));
            }
            Bounds([first[0] / height, top, (last[1] - 1) / height + 1, bottom])
        })
    }

    /// The pixels of both masks.
    pub fn intersection(&self, other: &Self) -> u32 {
        /// Each step of a walk waits for the one before, so several stretches of the image are walked at once.
        const WALKS: usize = 4;
        let (ours, theirs) = (within_reach(&self.runs, &other.runs), within_reach(&other.runs, &self.runs));
        let mut walks: [_; WALKS] = std::array::from_fn(|nth| {
            let part = &ours[ours.len() * nth / WALKS..ours.len() * (nth + 1) / WALKS];
            [part, within_reach(theirs, part)]
        });
        let mut shared = 0;
        while let steps @ 1.. = walks.as_flattened().iter().map(|runs| runs.len()).min().unwrap_or(0) {
            let mut places = [[0; 2]; WALKS];
            for _ in 0..steps {
                for (walk, places) in walks.iter().zip(&mut places) {
                    shared += step(walk, places);
                }
            }
            for (runs, place) in walks.as_flattened_mut().iter_mut().zip(places.as_flattened()) {
                *runs = &runs[*place..];
            }
        }
        for walk in &walks {
            let mut places = [0; 2];
            while places[0] < walk[0].len() && places[1] < walk[1].len() {
                shared += step(walk, &mut places);
            }
        }
        shared
    }
}

/// What two runs share. Whichever ends first is then left behind.
#[inline(always)]
fn step(runs: &[&[[u32; 2]]; 2], places: &mut [usize; 2]) -> u32 {
    let (ours, theirs) = (runs[0][places[0]], runs[1][places[1]]);
    places[0] += usize::from(ours[1] <= theirs[1]);
    places[1] += usize::from(theirs[1] <= ours[1]);
    ours[1].min(theirs[1]).saturating_sub(ours[0].max(theirs[0]))
}

/// Those of `runs` that meet the stretch from the first of `others` to their last.
fn within_reach<'a>(runs: &'a [[u32; 2]], others: &[[u32; 2]]) -> &'a [[u32; 2]] {
    let Some((first, last)) = others.first().zip(others.last()) else { return &[] };
    &runs[runs.partition_point(|run| run[1] <= first[0])..runs.partition_point(|run| run[0] < last[1])]
}
