//! Which boxes of a strip depend on what lies outside it. See [`strips`](super::strips).

use fearless_simd::Simd;

use super::kept_boxes::{Candidate, KeptList};
use super::nms_box::NmsBox;
use crate::Result;
use crate::real::Real;

/// Past this many doubtful boxes, any box near them is doubted without a test.
pub(super) const MOST_LISTED: usize = 2048;

pub(super) struct Border<B: NmsBox> {
    axis: usize,
    /// The ends of the strip.
    limits: [B::Real; 2],
    /// The part of the strip that no doubtful box reaches into.
    clear: [B::Real; 2],
    doubtful: KeptList<B>,
}

impl<B: NmsBox> Border<B> {
    pub fn new(axis: usize, limits: [B::Real; 2]) -> Result<Self> {
        Ok(Self { axis, limits, clear: limits, doubtful: KeptList::new(MOST_LISTED)? })
    }

    /// Whether a candidate that no kept box suppresses is doubtful. If so, it is remembered.
    #[inline(always)]
    pub fn doubts<S: Simd>(border: &mut Option<Self>, candidate: &Candidate<S, B>) -> bool {
        let Some(Self { axis, limits, clear, doubtful }) = border else { return false };
        let [start, end] = candidate.shape.extent(*axis);
        if clear[0] <= start && end <= clear[1] {
            return false;
        }
        if doubtful.len() < MOST_LISTED {
            if limits[0] <= start && end <= limits[1] && !doubtful.suppresses(candidate) {
                return false;
            }
            doubtful.push(candidate.shape);
        }
        // Moving either end past the box would do. This one gives up less.
        if end - clear[0] < clear[1] - start {
            clear[0] = clear[0].at_least(end);
        } else {
            clear[1] = clear[1].at_most(start);
        }
        true
    }
}
