//! The search, on one thread.
//!
//! A candidate is tested only against the boxes kept so far, a vector at a time, up to the first hit: in a list while
//! they are few, and in a grid after that. A search that is not greedy lists the suppressed boxes with the kept ones.

use fearless_simd::Simd;

use super::Rule;
use super::border::Border;
use super::grid::Grid;
use super::kept_boxes::{Candidate, KeptList, Threshold};
use super::nms_box::NmsBox;
use crate::Result;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::real::Real;

/// The verdicts on a box.
pub(super) const SUPPRESSED: u8 = 0;
pub(super) const KEPT: u8 = 1;
pub(super) const DOUBTFUL: u8 = 2;

/// A grid pays for itself once this many boxes are kept, if `GRID_MIN_CANDIDATES` are still to come.
const LIST_MAX_KEPT: usize = 96;
const GRID_MIN_CANDIDATES: usize = 400;

/// Judges `candidates`, which come best first, until `room` are kept. The threshold is 0 or more, and `verdicts` start
/// as [`SUPPRESSED`]. Only a `border` makes any [`DOUBTFUL`].
#[inline(never)]
pub(super) fn run<B: NmsBox>(
    candidates: &[B],
    rule: Rule<B::Real>,
    room: usize,
    border: Option<Border<B>>,
    verdicts: &mut [u8],
) -> Result<()> {
    if rule.threshold >= Real::ONE {
        // No overlap is above that, however many boxes lie on each other.
        verdicts.iter_mut().take(room).for_each(|verdict| *verdict = KEPT);
        return Ok(());
    }
    dispatch!(simd => search(simd, candidates, rule, room, border, verdicts))
}

/// Those of `items` whose verdict is `wanted`.
pub(super) fn with_verdict<T: Copy + Default>(
    wanted: u8,
    verdicts: &[u8],
    items: impl Iterator<Item = T>,
) -> Result<Vec<T>> {
    let count = verdicts.iter().map(|&verdict| u32::from(verdict == wanted)).sum::<u32>() as usize;
    // Branch-free, with one spare place for the writes that do not count.
    let (mut chosen, mut next) = (memory::filled(T::default(), count + 1)?, 0);
    for (&verdict, item) in verdicts.iter().zip(items) {
        chosen[next] = item;
        next += usize::from(verdict == wanted);
    }
    chosen.truncate(count);
    Ok(chosen)
}

#[inline(always)]
fn search<S: Simd, B: NmsBox>(
    simd: S,
    candidates: &[B],
    rule: Rule<B::Real>,
    mut room: usize,
    mut border: Option<Border<B>>,
    verdicts: &mut [u8],
) -> Result<()> {
    let (threshold, is_greedy) = (Threshold::new(rule.threshold), B::IS_UPRIGHT || rule.is_greedy);
    let mut kept = KeptList::new(if is_greedy { candidates.len().min(room) } else { candidates.len() })?;
    let mut next = 0;
    while next < candidates.len() && room > 0 {
        let to_come = if is_greedy { (candidates.len() - next).min(4 * room) } else { candidates.len() - next };
        if kept.len() == LIST_MAX_KEPT && to_come >= GRID_MIN_CANDIDATES {
            break;
        }
        let shape = candidates[next];
        let candidate = Candidate::new(simd, shape, threshold);
        verdicts[next] = if !shape.is_proper() {
            KEPT
        } else if kept.suppresses(&candidate) {
            SUPPRESSED
        } else if Border::doubts(&mut border, &candidate) {
            DOUBTFUL
        } else {
            kept.push(shape);
            KEPT
        };
        if !is_greedy && verdicts[next] != KEPT {
            kept.push(shape);
        }
        room -= usize::from(verdicts[next] == KEPT);
        next += 1;
    }
    if next == candidates.len() || room == 0 {
        return Ok(());
    }

    /// How many candidates ahead a bucket is prefetched: enough to hide a trip to L3.
    const AHEAD: usize = 6;
    let mut grid = Grid::new(candidates, &kept, threshold)?;
    let (candidates, verdicts) = (&candidates[next..], &mut verdicts[next..]);
    // In a loop of their own these overlap; in the loop below each would wait for a mispredicted branch.
    let mut homes = Scratch::<[i32; 2]>::new(&[candidates.len()])?;
    homes.iter_mut().zip(candidates).for_each(|(home, &shape)| *home = grid.home(shape));
    let (homes, prefetching) = (&homes[..], grid.is_large());
    for (index, (&shape, verdict)) in candidates.iter().zip(verdicts).enumerate() {
        if let Some(&later) = homes.get(index + AHEAD).filter(|_| prefetching) {
            grid.prefetch(later);
        }
        if shape.is_proper() {
            let candidate = Candidate::new(simd, shape, threshold);
            let is_suppressed =
                grid.any(&candidate, homes[index], &kept, |place| candidate.clashes_with(kept.get(place)));
            grid.adapt(&kept)?;
            let is_doubtful = !is_suppressed && Border::doubts(&mut border, &candidate);
            if !(is_greedy && (is_suppressed || is_doubtful)) {
                kept.push(shape);
                grid.push(&kept)?;
            }
            if is_doubtful {
                *verdict = DOUBTFUL;
            }
            if is_suppressed || is_doubtful {
                continue;
            }
        }
        (*verdict, room) = (KEPT, room - 1);
        if room == 0 {
            break;
        }
    }
    Ok(())
}
