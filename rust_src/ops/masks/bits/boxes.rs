//! The box around each mask.

use super::packed;
use super::{Inside, Masks, dims};
use crate::cpu::copy::copy;
use crate::device::{self, return_on_gpu};
use crate::memory::Scratch;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

/// The smallest box around each of `masks`, which is `[N, H, W]` or `[N, 1, H, W]`.
///
/// Any value but 0 is inside. Floats that are negative or not whole are refused, or on a GPU give NaN: probabilities and
/// logits go to [`masks_to_boxes_above`].
///
/// `output` is `[N, 4]` floats, as (x1, y1, x2, y2): the first and the last column and row that have a pixel. An empty
/// mask gives zeros.
///
/// ```
/// use boxwood::{View, ViewMut, masks_to_boxes};
///
/// let (mask, mut corners) = ([false, false, true, false, true, true], [0.0f32; 4]);
/// masks_to_boxes(View::new(&mask, &[1, 2, 3])?, ViewMut::new(&mut corners, &[1, 4])?)?;
/// assert_eq!(corners, [1.0, 0.0, 2.0, 1.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn masks_to_boxes(masks: View, output: ViewMut) -> Result<()> {
    run(masks, Inside::Whole, output)
}

/// [`masks_to_boxes`] of the pixels that are above `threshold`.
///
/// ```
/// use boxwood::{View, ViewMut, masks_to_boxes_above};
///
/// let (logits, mut corners) = ([-3.0f32, 0.5, 2.0, -0.1], [0.0f32; 4]);
/// masks_to_boxes_above(View::new(&logits, &[1, 1, 4])?, 0.0, ViewMut::new(&mut corners, &[1, 4])?)?;
/// assert_eq!(corners, [1.0, 0.0, 2.0, 0.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn masks_to_boxes_above(masks: View, threshold: f64, output: ViewMut) -> Result<()> {
    run(masks, Inside::Above(threshold), output)
}

pub(crate) fn run(masks: View, inside: Inside, output: ViewMut) -> Result<()> {
    let [count, ..] = dims("masks", masks.layout())?;
    output.layout().expect_shape("output", &[count, 4])?;
    output.layout().expect_float("output")?;
    let gpu = device::common([("masks", masks.gpu()), ("output", output.gpu())])?;
    let masks = Masks::new("masks", masks, inside)?;
    if count == 0 {
        return Ok(());
    }
    let is_transposed = masks.lie_by_column();
    let masks = masks.transposed_if(is_transposed);
    return_on_gpu!(gpu => super::cuda::boxes(gpu, masks, is_transposed, output));
    let mut boxes = Scratch::<[f64; 4]>::new(&[count])?;
    for (corners, bounds) in boxes.iter_mut().zip(packed::bounds(masks)?) {
        let [x1, y1, x2, y2] = bounds.inclusive();
        *corners = if is_transposed { [y1, x1, y2, x2] } else { [x1, y1, x2, y2] }.map(f64::from);
    }
    copy(View::new(boxes.as_flattened(), &[count, 4])?, output);
    Ok(())
}

/// The shape of [`masks_to_boxes`]'s output for masks of this shape.
///
/// ```
/// assert_eq!(boxwood::masks_to_boxes_output_shape(&[30, 480, 640])?, [30, 4]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn masks_to_boxes_output_shape(masks: &[usize]) -> Result<[usize; 2]> {
    Layout::addressable("masks", [dims("masks", &Layout::of_shape("masks", masks)?)?[0], 4])
}
