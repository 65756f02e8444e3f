//! Stretches small masks over their boxes in an image.

mod axis;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod lines;

use std::str::FromStr;

use crate::device::{self, return_on_gpu};
use crate::dtype::DType;
use crate::error::{choose, expect_number};
use crate::real::with_real;
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut};

const LONGEST_SIDE: usize = i32::MAX as usize;

/// What [`paste_masks`] finds beyond the edge of a mask.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MaskPadding {
    /// Zeros, so that a mask fades out around the edge of its box. This is the rule of detectron2 and mmdet.
    #[default]
    Zeros,
    /// The mask's edge, up to that of the box, as when an image is resized. Pixels outside the box are 0.
    Border,
}

impl FromStr for MaskPadding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("padding", name, [("zeros", Self::Zeros), ("border", Self::Border)])
    }
}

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

/// A checked call.
struct Plan<'a> {
    /// `[N, h, w]`.
    masks: View<'a>,
    boxes: View<'a>,
    clip: Option<View<'a>>,
    options: PasteMasksOptions,
}

/// Checks the shapes of the inputs, and returns the number of masks.
fn count(masks: &Layout, boxes: &Layout, clip: Option<&Layout>) -> Result<usize> {
    let (&[count, height, width] | &[count, 1, height, width]) = masks.shape() else {
        return Err(masks.wrong_shape("masks", "[N, h, w] or [N, 1, h, w]"));
    };
    if !are_sides([height, width]) {
        return Err(masks.wrong_shape("masks", "with a height and a width from 1 to 2^31 - 1"));
    }
    for (name, table) in [("boxes", Some(boxes)), ("clip", clip)] {
        if let Some(table) = table.filter(|table| table.shape() != [count, 4]) {
            return Err(table.wrong_shape(name, &format!("[{count}, 4], with a row for each of the masks")));
        }
    }
    Ok(count)
}

fn are_sides(sides: [usize; 2]) -> bool {
    sides.iter().all(|side| (1..=LONGEST_SIDE).contains(side))
}

impl<'a> Plan<'a> {
    fn new(
        masks: View<'a>,
        boxes: View<'a>,
        clip: Option<View<'a>>,
        options: PasteMasksOptions,
        output: &Layout,
    ) -> Result<Self> {
        let count = count(masks.layout(), boxes.layout(), clip.as_ref().map(View::layout))?;
        for (name, table) in [("boxes", Some(boxes)), ("clip", clip)] {
            if table.is_some_and(|table| table.dtype() == DType::Bool) {
                return Err(Error::input(name, "real numbers", "bool"));
            }
        }
        if !matches!(*output.shape(), [planes, height, width] if planes == count && are_sides([height, width])) {
            return Err(output.wrong_shape("output", &format!("[{count}, H, W], with sides from 1 to 2^31 - 1")));
        }
        expect_number("threshold", options.threshold.unwrap_or_default())?;
        match options.threshold {
            Some(_) if !matches!(output.dtype, DType::U8 | DType::Bool) => {
                return Err(Error::input("output", "uint8, since there is a threshold", output.dtype.name()));
            }
            Some(_) => {}
            None if !masks.dtype().is_float() => {
                return Err(Error::input("masks", "floats, unless there is a threshold", masks.dtype().name()));
            }
            None => output.expect_float("output")?,
        }
        let masks = if masks.shape().len() == 4 { masks.select(1, 0) } else { masks };
        Ok(Self { masks, boxes, clip, options })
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
    let plan = Plan::new(masks, boxes, clip, *options, output.layout())?;
    let tensors = [("masks", masks.gpu()), ("boxes", boxes.gpu()), ("output", output.gpu())];
    let gpu = device::common(tensors.into_iter().chain(clip.map(|clip| ("clip", clip.gpu()))))?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    return_on_gpu!(gpu => cuda::paste(gpu, &plan, output));
    with_real!([masks.dtype(), output.dtype()], F => cpu::paste::<F>(&plan, output))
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
    let count = count(&Layout::of_shape("masks", masks)?, &Layout::of_shape("boxes", boxes)?, clip.as_ref())?;
    if !are_sides(image_size) {
        return Err(Error::input("image_size", "a height and a width from 1 to 2^31 - 1", format!("{image_size:?}")));
    }
    Ok([count, image_size[0], image_size[1]])
}
