//! The operators that ask only which pixels of a mask are inside it, and so work on one bit for each pixel.
//!
//! A mask is packed as one string of bits, row after row with no padding, so that a narrow image costs no more for each
//! pixel than a wide one. Two masks are compared only if their bounds meet, and only over the rows that both reach.

pub(crate) mod boxes;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod iou;
pub(crate) mod nms;
mod pack;
mod packed;

use crate::tensor::Layout;
use crate::{Result, View};

/// The number of masks, their height and their width.
fn dims(argument: &'static str, masks: &Layout) -> Result<[usize; 3]> {
    let [count, height, width] = masks.dims(argument, "[N, H, W]")?;
    if height.max(width) > i32::MAX as usize {
        return Err(masks.wrong_shape(argument, "[N, H, W] with H and W below 2^31"));
    }
    Ok([count, height, width])
}

/// Whether the masks lie column by column, as pycocotools decodes them. Their overlaps are those of their transposes.
fn lie_by_column(masks: View) -> bool {
    let (shape, strides) = (masks.shape(), masks.layout().strides());
    shape[1] > 1 && shape[2] > 1 && (1..strides[2]).contains(&strides[1])
}

fn transposed_if(is_transposed: bool, masks: View) -> View {
    if is_transposed { masks.swap_axes(1, 2) } else { masks }
}

/// The bits of an element of `masks` that put its pixel inside: all but the sign of a float, since -0 is 0.
fn magnitude_bits(masks: View) -> u64 {
    u64::MAX >> (64 - 8 * masks.dtype().size() + usize::from(masks.dtype().is_float()))
}
