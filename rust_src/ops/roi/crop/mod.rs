//! Crops of images for a second network: aligned RoIAlign of a few channels, normalised.

mod by_rows;
mod columns;
pub(super) mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod image;
pub(crate) mod letterbox;
mod rotated;
mod samples;
mod shuffled;
mod upright;
mod words;

use super::bins::Sampling;
use super::lattice::Rotated;
use super::plan::Plan;
use super::regions::{Region, Upright};
use super::shape;
use super::variant::{Direction, Variant};
use crate::device::{self, return_on_gpu};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, RoiAlignOptions, RoiAlignRotatedOptions, View, ViewMut};
use cpu::{Crop, Normalisation};

/// The settings of [`crop_boxes`]. The default is upright boxes, adaptive sampling, and values and channels as they are.
#[derive(Debug, Clone, PartialEq, derive_setters::Setters)]
pub struct CropBoxesOptions {
    #[setters(skip)]
    pub(crate) sampling: Sampling,
    #[setters(skip)]
    mean: Vec<f64>,
    #[setters(skip)]
    std: Vec<f64>,
    /// Whether the output has the image's channels in reverse order, which makes RGB crops of a BGR frame.
    reverse_channels: bool,
    /// Whether boxes are (cx, cy, w, h, degrees counter-clockwise on screen). Five numbers could also be corners and a
    /// score, so they are refused without this.
    // `None` leaves it to the number of columns, for a caller that has asked its own user.
    #[setters(strip_option)]
    pub(crate) rotated: Option<bool>,
    /// Whether images are `[C, H, W]`, or else `[H, W, C]`. Until this is said, they are taken for the second, and refused if
    /// they look like the first.
    #[setters(strip_option)]
    channels_first: Option<bool>,
}

impl Default for CropBoxesOptions {
    fn default() -> Self {
        Self {
            sampling: Sampling::default(),
            mean: vec![0.0],
            std: vec![1.0],
            reverse_channels: false,
            rotated: Some(false),
            channels_first: None,
        }
    }
}

impl CropBoxesOptions {
    /// Samples per output pixel along each axis: at most 32. With 0 there is at least one for each pixel of the image,
    /// which prevents aliasing.
    #[must_use]
    pub fn sampling_ratio(self, sampling_ratio: u32) -> Self {
        Self { sampling: Sampling { ratio: sampling_ratio, ..self.sampling }, ..self }
    }

    /// Gives `(value - mean) / std`. Each has one number, or one for each channel of the output, in the image's units.
    #[must_use]
    pub fn normalize(self, mean: &[f64], std: &[f64]) -> Self {
        Self { mean: mean.to_vec(), std: std.to_vec(), ..self }
    }

    /// `images` with their channels last.
    pub(crate) fn channels_last<'a>(&self, images: View<'a>) -> Result<View<'a>> {
        match (self.channels_first, images.shape()) {
            (Some(true), [_, _, _]) => Ok(images.permute([1, 2, 0])),
            (Some(true), [_, _, _, _]) => Ok(images.permute([0, 2, 3, 1])),
            (None, &[.., first, second, third]) if could_be_channels(first, [second, third]) => {
                let expected = "[H, W, C], or the option `channels_first` to say which axis has the channels";
                Err(images.layout().wrong_shape("images", expected))
            }
            _ => Ok(images),
        }
    }

    fn normalisation(&self, channels: usize) -> Result<Normalisation<'_>> {
        for (name, values) in [("mean", &self.mean), ("std", &self.std)] {
            if values.len() != 1 && values.len() != channels {
                let expected = format!("one number, or one for each of the {channels} channels");
                return Err(Error::input(name, expected, format!("{} numbers", values.len())));
            }
        }
        // Both are applied in float32.
        if let Some(mean) = self.mean.iter().find(|&&mean| !(mean as f32).is_finite()) {
            return Err(Error::input("mean", "finite numbers within the range of float32", mean));
        }
        if let Some(std) = self.std.iter().find(|&&std| !((1.0 / std) as f32).is_normal()) {
            return Err(Error::input("std", "finite numbers other than 0, within the range of float32", std));
        }
        Ok(Normalisation { mean: &self.mean, std: &self.std, reverses_channels: self.reverse_channels })
    }
}

/// Whether the first of three axes is too short for an image's rows, or the `others` look more like its sides.
fn could_be_channels(first: usize, others: [usize; 2]) -> bool {
    let (shorter, longer) = (others[0].min(others[1]), others[0].max(others[1]));
    let most = if longer - shorter <= shorter / 2 { shorter / 2 } else { shorter / 4 };
    shorter > 4 && (1..=most.max(4)).contains(&first)
}

/// Cuts each box out of an image, resizes it and normalises it, in one pass.
///
/// `images` is `[H, W, C]`, of `u8`, `u16`, `i16` or floats. `boxes` is `[K, 4]`, as (x1, y1, x2, y2), or `[K, 5]` if they
/// are [`rotated`](CropBoxesOptions::rotated). For a batch, `images` is `[N, H, W, C]` and each box starts with the index of
/// its image. `output` is `[K, C, rows, columns]`, of floats.
///
/// It samples as an aligned [`roi_align`](crate::roi_align) does, but a sample outside the image is 0, as are all of a box
/// that is empty or inverted. Values are computed in `f32` unless the images are `f64`.
///
/// ```
/// use boxwood::{CropBoxesOptions, View, ViewMut, crop_boxes};
///
/// // One row of two BGR pixels, and a box around both.
/// let (frame, boxes) = ([255u8, 0, 0, 255, 0, 102], [0.0f32, 0.0, 2.0, 1.0]);
/// let options = CropBoxesOptions::default().reverse_channels(true).normalize(&[0.0], &[255.0]);
/// let mut rgb = [0.0f32; 3];
/// crop_boxes(
///     View::new(&frame, &[1, 2, 3])?,
///     View::new(&boxes, &[1, 4])?,
///     &options,
///     ViewMut::new(&mut rgb, &[1, 3, 1, 1])?,
/// )?;
/// assert_eq!(rgb.map(|value| (100.0 * value).round()), [20.0, 0.0, 100.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn crop_boxes(images: View, boxes: View, options: &CropBoxesOptions, output: ViewMut) -> Result<()> {
    let images = options.channels_last(images)?;
    let (table, is_rotated) = check_shapes(images.layout(), boxes.layout())?;
    if options.rotated == Some(!is_rotated) {
        let expected = match is_rotated {
            true => "four corners for each box, with no score, or else the option `rotated`",
            false => "five numbers for each box, with the option `rotated`",
        };
        return Err(Error::input("boxes", expected, format!("shape {:?}", boxes.shape())));
    }
    expect_pixels(images, options)?;
    let batch = if images.shape().len() == 3 { images.split(0, 1, images.shape()[0]) } else { images };
    let sampling = Sampling { aligned: true, is_crop: true, ..options.sampling };
    let (maps, variant) = (batch.permute([0, 3, 1, 2]), RoiAlignOptions { spatial_scale: 1.0, sampling });
    if is_rotated {
        run(&RoiAlignRotatedOptions(variant), maps, (boxes, table), options, output)
    } else {
        run(&variant, maps, (boxes, table), options, output)
    }
}

/// Refuses images whose dtype cannot be read, or does not go with the normalisation.
fn expect_pixels(images: View, options: &CropBoxesOptions) -> Result<()> {
    if !(images.dtype().is_float() || matches!(images.dtype(), DType::U8 | DType::U16 | DType::I16)) {
        return Err(Error::input("images", "uint8, uint16, int16 or floats", images.dtype().name()));
    }
    // Only a caller of the registered operator leaves `rotated` open, and it has its own checks.
    let are_below = |values: &[f64], limit: f64| values.iter().all(|&value| value > 0.0 && value < limit);
    if options.rotated.is_some()
        && !images.dtype().is_float()
        && are_below(&options.mean, 1.0)
        && are_below(&options.std, 0.5)
    {
        let expected = "numbers in the image's own units, so for bytes 255 times those for an image from 0 to 1";
        return Err(Error::input("mean", expected, format!("{:?}, with a std of {:?}", options.mean, options.std)));
    }
    Ok(())
}

/// The shape of [`crop_boxes`]'s output for arguments of these shapes, and crops of `output_size` rows and columns.
/// The shape of `images` has the channels last.
///
/// ```
/// assert_eq!(boxwood::crop_boxes_output_shape(&[1080, 1920, 3], &[50, 4], [224, 224])?, [50, 3, 224, 224]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn crop_boxes_output_shape(images: &[usize], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    check_shapes(&Layout::of_shape("images", images)?, &Layout::of_shape("boxes", boxes)?)?;
    shape::with_bins::<RoiAlignOptions>([boxes[0], images[images.len() - 1]], output_size)
}

/// Returns the shape of the table as it would be with image indices, and whether its boxes are rotated.
fn check_shapes(images: &Layout, boxes: &Layout) -> Result<(Layout, bool)> {
    let (size, index_columns, expected) = match *images.shape() {
        [height, width, _] => ([height, width], 0, "[K, 4] or [K, 5]"),
        [_, height, width, _] => ([height, width], 1, "[K, 5] or [K, 6], with the image index first"),
        _ => return Err(images.wrong_shape("images", "[H, W, C] or [N, H, W, C]")),
    };
    if !shape::is_map_size(size) {
        return Err(images.wrong_shape("images", "[..., H, W, C] with H and W from 1 to 2^31 - 1"));
    }
    let [count, columns] = boxes.dims("boxes", expected)?;
    let numbers = columns.wrapping_sub(index_columns);
    if numbers != Upright::NUMBERS && numbers != Rotated::NUMBERS {
        return Err(boxes.wrong_shape("boxes", expected));
    }
    Ok((Layout::new("boxes", boxes.dtype, &[count, 1 + numbers], None)?, numbers == Rotated::NUMBERS))
}

/// `maps` is `[N, C, H, W]`, and `table` is from [`check_shapes`].
fn run<V: Variant<Region: Crop>>(
    variant: &V,
    maps: View,
    (boxes, table): (View, Layout),
    options: &CropBoxesOptions,
    output: ViewMut,
) -> Result<()> {
    // Integers are planned for as the floats that they are read as.
    let mut as_floats = *maps.layout();
    as_floats.dtype = maps.dtype().or_float32();
    let plan = Plan::new(variant, Direction::Forward, &[as_floats], &table, output.layout())?;
    let normalisation = options.normalisation(maps.shape()[1])?;
    let gpu = device::common([("images", maps.gpu()), ("boxes", boxes.gpu()), ("output", output.gpu())])?;
    return_on_gpu!(gpu => cuda::forward::<V::Region>(gpu, &plan, maps, boxes, &normalisation, output));
    let set = plan.read::<V::Region>(boxes)?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    cpu::forward(&set, &[maps], &normalisation, output)
}
