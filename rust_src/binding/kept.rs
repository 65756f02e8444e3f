//! Suppression whose result stays where it was computed, until the caller's library has allocated a vector for it.

use crate::ops::masks::bits;
use crate::ops::nms::{self as operator, Kind};
use crate::{Error, MaskNmsOptions, NmsOptions, Result, View, ViewMut, cuda};

/// Kept indices, best first.
pub(crate) enum Kept<'a> {
    Cpu(Vec<usize>),
    Gpu(cuda::kept::Kept<'a>),
}

impl<'a> Kept<'a> {
    pub fn of_boxes(
        kind: Kind,
        boxes: View<'a>,
        scores: View<'a>,
        idxs: Option<View<'a>>,
        options: &NmsOptions,
    ) -> Result<Self> {
        let Some(gpu) = boxes.gpu() else { return operator::run(kind, boxes, scores, idxs, options).map(Self::Cpu) };
        let (plan, _) = operator::prepare(kind, boxes, scores, idxs, options)?;
        operator::cuda::run(gpu, &plan, kind, boxes, scores, idxs).map(Self::Gpu)
    }

    pub fn of_masks(
        masks: View<'a>,
        scores: View<'a>,
        idxs: Option<View<'a>>,
        options: &MaskNmsOptions,
    ) -> Result<Self> {
        match bits::nms::prepare(masks, scores, idxs, options)? {
            (masks, Some(gpu)) => bits::cuda::nms(gpu, masks, scores, idxs, options).map(Self::Gpu),
            (_, None) => crate::mask_nms(masks, scores, idxs, options).map(Self::Cpu),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Cpu(keep) => keep.len(),
            Self::Gpu(kept) => kept.len(),
        }
    }

    /// `target` must be a dense vector of [`Self::len`] `i64`s.
    pub fn copy_to(&self, target: ViewMut) -> Result<()> {
        let keep = match self {
            Self::Cpu(keep) => keep,
            Self::Gpu(kept) => return kept.copy_to(target),
        };
        let indices =
            target.into_slice::<i64>().ok_or_else(|| Error::input("result", "a vector on the CPU", "one on a GPU"))?;
        indices.iter_mut().zip(keep).for_each(|(index, &kept)| *index = kept as i64);
        Ok(())
    }
}
