use boxwood::{Result, View, owned};
use image::{DynamicImage, GenericImageView, ImageBuffer, Pixel, Rgb, Rgba, RgbaImage};

use crate::views::blamed;

fn photo() -> DynamicImage {
    RgbaImage::from_fn(13, 7, |x, y| Rgba([19 * x, 31 * y, x * y, 255 - x].map(|value| value as u8))).into()
}

/// A crop of the whole view at its own size must hold the image's pixels, channel by channel.
fn assert_shows<I: GenericImageView<Pixel: Pixel<Subpixel: Into<f32>>>>(view: View, image: &I) -> Result<()> {
    let ((width, height), channels) = (image.dimensions(), usize::from(I::Pixel::CHANNEL_COUNT));
    let (whole, size) = ([0, 0, width, height], [height as usize, width as usize]);
    let crop = owned::crop_boxes::<f32>(view, View::new(&whole, &[1, 4])?, size, &Default::default())?;
    let plane = |channel: usize| image.pixels().map(move |(_, _, pixel)| pixel.channels()[channel].into());
    assert_eq!(crop.into_vec(), (0..channels).flat_map(plane).collect::<Vec<f32>>());
    Ok(())
}

#[test]
fn each_kind_of_pixel_is_read_in_place() -> Result<()> {
    macro_rules! check {
        ($($buffer:expr),*) => {$(
            assert_shows(View::try_from(&$buffer)?, &$buffer)?;
            assert_shows(View::try_from(&DynamicImage::from($buffer))?, &$buffer)?;
        )*};
    }
    check!(photo().to_rgb8(), photo().to_rgba8(), photo().to_luma8(), photo().to_luma_alpha8(), photo().to_rgb32f());
    Ok(())
}

#[test]
fn slices_are_sub_images_and_drop_alpha() -> Result<()> {
    let (rgba, rgb) = (photo(), photo().to_rgb8());
    let part = View::try_from(&rgba)?.slice_axis(0, 2..6)?.slice_axis(1, 3..12)?.slice_axis(2, ..3)?;
    assert_shows(part, &*rgb.view(3, 2, 9, 4))
}

#[test]
fn a_borrowed_buffer_may_be_longer_than_its_image() -> Result<()> {
    let bytes: Vec<u8> = (0..100).collect();
    let image = ImageBuffer::<Rgb<u8>, _>::from_raw(5, 4, &bytes[..]).unwrap();
    assert_shows(View::try_from(&image)?, &image)
}

#[test]
fn crops_refuse_an_empty_image_and_take_one_of_sixteen_bits() -> Result<()> {
    let boxes = View::new(&[0, 0, 1, 1], &[1, 4])?;
    let crop = |image: DynamicImage| owned::crop_boxes::<f32>((&image).try_into()?, boxes, [1, 1], &Default::default());
    assert_eq!(blamed(crop(DynamicImage::new_rgb8(0, 4))), "images");
    let deep = photo().to_rgb16();
    assert_eq!(crop(deep.clone().into())?.as_slice(), deep.get_pixel(0, 0).0.map(f32::from));
    Ok(())
}
