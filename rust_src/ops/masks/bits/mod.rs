//! The operators that ask only which pixels of a mask are inside it, and so work on one bit for each pixel.
//!
//! A mask is packed as one string of bits, row after row with no padding, so that a narrow image costs no more for each
//! pixel than a wide one. Two masks are compared only if their bounds meet, and only over the rows that both reach.

pub(crate) mod boxes;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod inside;
pub(crate) mod iou;
pub(crate) mod nms;
mod pack;
mod packed;
pub(super) mod runs;

use crate::tensor::Layout;
use crate::{Result, View};
pub(crate) use inside::Inside;
use inside::Test;
pub(super) use pack::unpack;
pub(super) use packed::{Bounds, overlap};

/// The number of masks, their height and their width.
pub(super) fn dims(argument: &'static str, masks: &Layout) -> Result<[usize; 3]> {
    let (&[count, height, width] | &[count, 1, height, width]) = masks.shape() else {
        return Err(masks.wrong_shape(argument, "[N, H, W] or [N, 1, H, W]"));
    };
    if height.max(width) > i32::MAX as usize {
        return Err(masks.wrong_shape(argument, "[N, H, W] with H and W below 2^31"));
    }
    Ok([count, height, width])
}

/// Whether three axes look like `[H, W, N]`, which read as `[N, H, W]` would be hundreds of slivers.
fn look_stacked_last(masks: View) -> bool {
    let (&[first, second, last], strides) = (masks.shape(), masks.layout().strides()) else { return false };
    let (shorter, longer) = (first.min(second), first.max(second));
    let lie_as_pycocotools_decodes = strides[..2] == [1, first];
    let are_slivers = last <= shorter / 8 && longer / 4 <= shorter;
    shorter >= 28 && (1..shorter).contains(&last) && (lie_as_pycocotools_decodes || are_slivers)
}

/// One argument's masks, and how to tell their pixels.
#[derive(Clone, Copy)]
pub(crate) struct Masks<'a> {
    argument: &'static str,
    /// `[N, H, W]`.
    view: View<'a>,
    test: Test,
    /// Whether a value that is negative or not whole is to be refused.
    must_be_whole: bool,
}

impl<'a> Masks<'a> {
    /// `view` must have passed [`dims`].
    pub(super) fn new(argument: &'static str, view: View<'a>, inside: Inside) -> Result<Self> {
        if inside != Inside::Nonzero && look_stacked_last(view) {
            let expected = "[N, H, W], and not [H, W, N]: transpose that, or give masks that are right as [N, 1, H, W]";
            return Err(view.layout().wrong_shape(argument, expected));
        }
        let view = if view.shape().len() == 4 { view.select(1, 0) } else { view };
        let must_be_whole = inside == Inside::Whole && view.dtype().is_float();
        Ok(Self { argument, view, test: inside.test(view.dtype())?, must_be_whole })
    }

    /// Whether they lie column by column, as pycocotools decodes them. Their overlaps are those of their transposes.
    fn lie_by_column(&self) -> bool {
        let (shape, strides) = (self.view.shape(), self.view.layout().strides());
        shape[1] > 1 && shape[2] > 1 && (1..strides[2]).contains(&strides[1])
    }

    pub(super) fn transposed_if(self, is_transposed: bool) -> Self {
        if is_transposed { Self { view: self.view.swap_axes(1, 2), ..self } } else { self }
    }
}
