//! Views of the buffers of the crate `image`, with no copy.

use std::ops::Deref;

use image::{DynamicImage, FlatSamples, ImageBuffer, Pixel};

use crate::{Error, Readable, Result, View};

fn view<T: Readable>(FlatSamples { samples, layout, .. }: FlatSamples<&[T]>) -> Result<View<'_>> {
    let shape = [layout.height as usize, layout.width as usize, layout.channels.into()];
    View::with_strides(samples, &shape, &[layout.height_stride, layout.width_stride, layout.channel_stride])
}

/// Gives `[H, W, C]`, as [`crop_boxes`](crate::crop_boxes) takes it. Needs the feature `image`.
///
/// ```
/// use boxwood::{CropBoxesOptions, Tensor, View, owned};
///
/// let photo = image::RgbaImage::from_pixel(64, 48, image::Rgba([255, 128, 0, 255]));
/// let rgb = View::try_from(&photo)?.slice_axis(2, ..3)?;
/// let boxes = View::new(&[8.0f32, 8.0, 12.0, 12.0], &[1, 4])?;
/// let crops: Tensor<f32> = owned::crop_boxes(rgb, boxes, [1, 1], &CropBoxesOptions::default())?;
/// assert_eq!(crops.as_slice(), [255.0, 128.0, 0.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
impl<'a, P, C> TryFrom<&'a ImageBuffer<P, C>> for View<'a>
where
    P: Pixel<Subpixel: Readable>,
    C: Deref<Target = [P::Subpixel]>,
{
    type Error = Error;

    fn try_from(image: &'a ImageBuffer<P, C>) -> Result<Self> {
        view(FlatSamples { samples: &image.as_raw()[..], layout: image.sample_layout(), color_hint: None })
    }
}

/// Gives `[H, W, C]`, with the channels and the element type that the image has. Needs the feature `image`.
impl<'a> TryFrom<&'a DynamicImage> for View<'a> {
    type Error = Error;

    fn try_from(image: &'a DynamicImage) -> Result<Self> {
        (image.as_flat_samples_u8().map(view))
            .or_else(|| image.as_flat_samples_u16().map(view))
            .or_else(|| image.as_flat_samples_f32().map(view))
            .unwrap_or_else(|| Err(Error::input("image", "uint8, uint16 or float32", format!("{:?}", image.color()))))
    }
}
