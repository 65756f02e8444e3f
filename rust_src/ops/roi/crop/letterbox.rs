//! Whole frames as a detector's input. Each is a crop of itself, with a border around it.

use std::ops::Range;

use super::{CropBoxesOptions, cpu, expect_pixels};
use crate::cpu::copy::copy_in_parallel;
use crate::device::expect_cpu;
use crate::geometry::letterbox::window;
use crate::memory::Scratch;
use crate::ops::roi::bins::{BinRule, Sampling};
use crate::ops::roi::regions::{Level, Roi, RoiSet};
use crate::ops::roi::shape::is_map_size;
use crate::real::{Real, with_real};
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut, memory};

/// The settings of [`letterbox`]. The defaults are YOLO's for an image of bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct LetterboxOptions {
    pub(crate) cropping: CropBoxesOptions,
    fill: Vec<f64>,
}

impl Default for LetterboxOptions {
    fn default() -> Self {
        Self { cropping: CropBoxesOptions::default().normalize(&[0.0], &[255.0]), fill: vec![114.0] }
    }
}

impl LetterboxOptions {
    /// The border's value, in the image's units: one number, or one for each channel of the output. The default is 114.
    #[must_use]
    pub fn fill(self, fill: &[f64]) -> Self {
        Self { fill: fill.to_vec(), ..self }
    }

    /// See [`CropBoxesOptions::normalize`]. The default is a mean of 0 and a std of 255.
    #[must_use]
    pub fn normalize(self, mean: &[f64], std: &[f64]) -> Self {
        Self { cropping: self.cropping.normalize(mean, std), ..self }
    }

    /// See [`CropBoxesOptions::reverse_channels`].
    #[must_use]
    pub fn reverse_channels(self, reverse_channels: bool) -> Self {
        Self { cropping: self.cropping.reverse_channels(reverse_channels), ..self }
    }

    /// See [`CropBoxesOptions::channels_first`].
    #[must_use]
    pub fn channels_first(self, channels_first: bool) -> Self {
        Self { cropping: self.cropping.channels_first(channels_first), ..self }
    }

    /// `images` as `[N, C, H, W]`.
    fn maps<'a>(&self, images: View<'a>) -> Result<View<'a>> {
        let images = self.cropping.channels_last(images)?;
        let batch = match *images.shape() {
            [height, width, _] if is_map_size([height, width]) => images.split(0, 1, height),
            [_, height, width, _] if is_map_size([height, width]) => images,
            _ => {
                return Err(images
                    .layout()
                    .wrong_shape("images", "[H, W, C] or [N, H, W, C] with sides from 1 to 2^31 - 1"));
            }
        };
        Ok(batch.permute([0, 3, 1, 2]))
    }

    /// Checks all but the elements and the devices of a call, and gives the shape of its output.
    pub(crate) fn output_shape(&self, images: &[View], size: [usize; 2]) -> Result<[usize; 4]> {
        let Some(&first) = images.first() else { return Err(Error::input("images", "at least one", "none")) };
        let (mut count, channels) = (0usize, self.maps(first)?.shape()[1]);
        for &each in images {
            let maps = self.maps(each)?;
            if maps.shape()[1] != channels {
                return Err(each.layout().wrong_shape("images", &format!("with {channels} channels, like the first")));
            }
            count = count.saturating_add(maps.shape()[0]);
        }
        if !is_map_size(size) {
            return Err(Error::input("size", "sides from 1 to 2^31 - 1", format!("{size:?}")));
        }
        self.cropping.normalisation(channels)?;
        if ![1, channels].contains(&self.fill.len()) || self.fill.iter().any(|fill| !fill.is_finite()) {
            let expected = format!("one finite number, or one for each of the {channels} channels");
            return Err(Error::input("fill", expected, format!("{:?}", self.fill)));
        }
        Layout::addressable("size", [count, channels, size[0], size[1]])
    }
}

/// Scales frames to fit a detector's input, centres them, and normalises them, in one pass. It runs only on the CPU.
///
/// Each of `images` is `[H, W, C]` or a batch `[N, H, W, C]`, of `u8`, `u16`, `i16` or floats, and has its own size.
/// `output` is `[frames, C, rows, columns]`, of floats. A frame is scaled by the smaller of the two ratios, each of its
/// sides is rounded, and an odd pixel of the border goes below or to the right. Pixels are sampled bilinearly, at the
/// positions of OpenCV's `resize`. [`yolo_frames`](crate::yolo_frames) goes the way back.
///
/// ```
/// use boxwood::{LetterboxOptions, View, ViewMut, letterbox};
///
/// // One row of two grey pixels, in an input of 2 x 2.
/// let (frame, mut input) = (View::new(&[0u8, 255], &[1, 2, 1])?, [9.0f32; 4]);
/// letterbox(&[frame], &LetterboxOptions::default().fill(&[51.0]), ViewMut::new(&mut input, &[1, 1, 2, 2])?)?;
/// assert_eq!(input, [0.0, 1.0, 0.2, 0.2]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn letterbox(images: &[View], options: &LetterboxOptions, mut output: ViewMut) -> Result<()> {
    const NO_GPU: &str = "as there is no GPU kernel for letterboxing";
    let [_, channels, height, width] = output.layout().dims("output", "[frames, C, rows, columns]")?;
    output.layout().expect_shape("output", &options.output_shape(images, [height, width])?)?;
    output.layout().expect_float("output")?;
    expect_cpu("output", output.gpu(), NO_GPU)?;
    for &each in images {
        expect_cpu("images", each.gpu(), NO_GPU)?;
        expect_pixels(each, &options.cropping)?;
    }
    if output.layout().len() == 0 {
        return Ok(());
    }
    let normalisation = options.cropping.normalisation(channels)?;
    let border = memory::collect((0..channels).map(|channel| {
        let [mean, factor] = normalisation.of(channel).map(|values| values[0]);
        (options.fill[channel.min(options.fill.len() - 1)] - mean) * factor
    }))?;
    let mut done = 0;
    for &each in images {
        let maps = options.maps(each)?;
        let (count, frame) = (maps.shape()[0], [maps.shape()[2], maps.shape()[3]]);
        if count == 0 {
            continue;
        }
        let ([top, left, rows, columns], mut own) =
            (window(frame, [height, width]), output.reborrow().narrow(0, done..done + count));
        let (down, across) = (top..top + rows, left..left + columns);
        with_real!([own.dtype()], F => surround::<F>(&border, [down.clone(), across.clone()], own.reborrow()))?;
        let whole = Some([0.0, 0.0, frame[1] as f64, frame[0] as f64]);
        let set = RoiSet {
            rois: memory::collect((0..count).map(|image| Roi { level: 0, image, region: whole }))?,
            rule: BinRule::Sampled(Sampling { ratio: 1, aligned: true, is_crop: true, ..Sampling::default() }),
            levels: vec![Level { size: frame, scale: 1.0 }],
            bins: [rows, columns],
            double: true,
        };
        cpu::forward(&set, &[maps], &normalisation, own.narrow(2, down).narrow(3, across))?;
        done += count;
    }
    Ok(())
}

/// Fills what lies outside these `rows` and `columns` of `[N, C, H, W]` with a value for each channel.
fn surround<F: Real>(values: &[f64], [rows, columns]: [Range<usize>; 2], mut inputs: ViewMut) -> Result<()> {
    let [_, channels, height, width] = inputs.layout().padded_shape();
    // Whole lines are copied much faster than one value is.
    let mut lines = Scratch::<F>::new(&[channels, width])?;
    lines.chunks_exact_mut(width).zip(values).for_each(|(line, &value)| line.fill(F::from_f64(value)));
    let (above, below, left, right) = (0..rows.start, rows.end..height, 0..columns.start, columns.end..width);
    for (rows, columns) in [(above, 0..width), (below, 0..width), (rows.clone(), left), (rows, right)] {
        if !rows.is_empty() && !columns.is_empty() {
            let target = inputs.reborrow().narrow(2, rows).narrow(3, columns);
            copy_in_parallel(View::with_strides(&lines, target.shape(), &[0, width, 0, 1])?, target)?;
        }
    }
    Ok(())
}
