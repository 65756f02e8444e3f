//! Stretches small masks over their boxes in an image.

#[cfg(feature = "cuda")]
mod cuda;

use std::ops::Range;

use super::sampling::axis::{Axis, MaskPadding};
use super::sampling::stretch::stretch;
use super::sampling::{self, Boxes};
use crate::device::{self, Gpu, return_on_gpu};
use crate::dtype::Scalar;
use crate::error::expect_number;
use crate::real::with_real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

/// The settings of [`paste_masks`]. The default gives floats, with [`MaskPadding::Zeros`].
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_setters::Setters)]
pub struct PasteMasksOptions {
    /// Makes the output `u8`, with 1 where a value is above `threshold` and 0 elsewhere.
    #[setters(strip_option)]
    pub(super) threshold: Option<f64>,
    /// What lies beyond the edge of a mask.
    padding: MaskPadding,
    /// Says that the output holds only zeros, so that pixels outside the boxes need not be written.
    ///
    /// A large `vec![0; len]` gets its memory only where it is written, so this saves memory as well as time.
    output_is_zeroed: bool,
}

/// The checked inputs of a call.
pub(super) struct Pasting<'a> {
    /// `[N, h, w]`.
    pub masks: View<'a>,
    boxes: View<'a>,
    clip: Option<View<'a>>,
    options: PasteMasksOptions,
    pub gpu: Option<&'a Gpu>,
}

impl<'a> Pasting<'a> {
    pub fn new(masks: View<'a>, boxes: View<'a>, clip: Option<View<'a>>, options: PasteMasksOptions) -> Result<Self> {
        sampling::dims(masks.layout(), &[("boxes", Some(boxes.layout())), ("clip", clip.as_ref().map(View::layout))])?;
        expect_number("threshold", options.threshold.unwrap_or_default())?;
        let tensors = [("masks", masks.gpu()), ("boxes", boxes.gpu())];
        let gpu = device::common(tensors.into_iter().chain(clip.map(|clip| ("clip", clip.gpu()))))?;
        Ok(Self { masks: sampling::planes(masks), boxes, clip, options, gpu })
    }

    /// From the number of a mask, 0 for across or 1 for down, and the pixels that are wanted, to that axis.
    pub fn axes(&self) -> Result<impl Fn(usize, usize, Range<usize>) -> Option<Axis> + Sync> {
        let (boxes, clips) = (Boxes::new(Some(self.boxes))?, Boxes::new(self.clip)?);
        Ok(move |nth, axis, pixels| {
            let cells = self.masks.shape()[2 - axis];
            Axis::new(boxes.edges(nth, axis), clips.edges(nth, axis), cells, pixels, self.options.padding)
        })
    }
}

/// Stretches each mask over its box, and samples it bilinearly at the centres of an image's pixels.
///
/// `masks` is `[N, h, w]` or `[N, 1, h, w]`, `boxes` is `[N, 4]` as (x1, y1, x2, y2), and `output` is `[N, H, W]`. A box
/// may reach beyond the image, and one that is empty or not finite gives 0. `clip` has a second box for each mask, and
/// a pixel whose centre is outside that is 0 too.
///
/// ```
/// use boxwood::{MaskPadding, PasteMasksOptions, View, ViewMut, paste_masks};
///
/// let (mask, corners) = ([0.0f32, 1.0], [1.0f32, 0.0, 5.0, 1.0]);
/// let (masks, boxes) = (View::new(&mask, &[1, 1, 2])?, View::new(&corners, &[1, 4])?);
/// let options = PasteMasksOptions::default().padding(MaskPadding::Border);
///
/// let mut values = [9.0f32; 6];
/// paste_masks(masks, boxes, None, &options, ViewMut::new(&mut values, &[1, 1, 6])?)?;
/// assert_eq!(values, [0.0, 0.0, 0.25, 0.75, 1.0, 0.0]);
///
/// let mut inside = vec![0u8; 6];
/// let options = options.threshold(0.5).output_is_zeroed(true);
/// paste_masks(masks, boxes, None, &options, ViewMut::new(&mut inside, &[1, 1, 6])?)?;
/// assert_eq!(inside, [0, 0, 0, 1, 1, 0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn paste_masks(
    masks: View,
    boxes: View,
    clip: Option<View>,
    options: &PasteMasksOptions,
    output: ViewMut,
) -> Result<()> {
    let pasting = Pasting::new(masks, boxes, clip, *options)?;
    sampling::expect_output(output.layout(), masks, options.threshold)?;
    let gpu = device::common([("masks", pasting.gpu), ("output", output.gpu())])?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    return_on_gpu!(gpu => cuda::paste(gpu, &pasting, output));
    let (axes, dtypes, output) = (pasting.axes()?, [masks.dtype(), output.dtype()], (output, options.output_is_zeroed));
    with_real!(dtypes, F => match options.threshold.map(F::from_f64) {
        Some(threshold) => stretch(pasting.masks, &axes, output, move |value: F| u8::from(value > threshold)),
        None => stretch(pasting.masks, &axes, output, |value: F| value),
    })
}

/// The shape of [`paste_masks`]' output for inputs of these shapes, and an image of this height and width.
///
/// ```
/// assert_eq!(boxwood::paste_masks_output_shape(&[7, 28, 28], &[7, 4], None, [480, 640])?, [7, 480, 640]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn paste_masks_output_shape(
    masks: &[usize],
    boxes: &[usize],
    clip: Option<&[usize]>,
    image_size: [usize; 2],
) -> Result<[usize; 3]> {
    Layout::addressable("image_size", shape_of_any_size(masks, boxes, clip, image_size)?)
}

/// Leaves it to an allocator to say that the result is too large.
pub(super) fn shape_of_any_size(
    masks: &[usize],
    boxes: &[usize],
    clip: Option<&[usize]>,
    image_size: [usize; 2],
) -> Result<[usize; 3]> {
    let clip = clip.map(|clip| Layout::of_shape("clip", clip)).transpose()?;
    let (masks, boxes) = (Layout::of_shape("masks", masks)?, Layout::of_shape("boxes", boxes)?);
    let [count, ..] = sampling::dims(&masks, &[("boxes", Some(&boxes)), ("clip", clip.as_ref())])?;
    sampling::expect_sides("image_size", image_size)?;
    Ok([count, image_size[0], image_size[1]])
}
