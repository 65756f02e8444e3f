//! Resizes masks or class scores to an image's size, in one step or two.

use std::ops::Range;

use super::bands::{as_slice, for_each_band};
use super::sampling::argmax::Contest;
use super::sampling::axis::Axis;
use super::sampling::grid::Grid;
use super::sampling::outline::{Bytes, Tracer};
use super::sampling::stretch::stretch;
use super::sampling::{self, Boxes, expect_sides};
use crate::cpu::copy::RowMajor;
use crate::device::expect_cpu;
use crate::dtype::DType;
use crate::error::expect_number;
use crate::real::{Real, with_real};
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut};

const NO_GPU: &str = "as there is no GPU kernel for resizing";

/// The settings of [`resize_masks`]. The default resizes once, and gives floats.
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_setters::Setters)]
#[setters(strip_option)]
pub struct ResizeMasksOptions {
    /// Makes the output `u8`, with 1 where a value is above `threshold` and 0 elsewhere.
    pub(super) threshold: Option<f64>,
    /// Resizes to this height and width first.
    pub(super) via: Option<[usize; 2]>,
    /// Keeps this top, left, height and width of the masks, after any step to `via`.
    pub(super) window: Option<[usize; 4]>,
    /// Says that the output holds only zeros, so that those of the result need not be written.
    output_is_zeroed: bool,
}

/// The settings of [`resize_argmax`]. The default resizes once.
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_setters::Setters)]
#[setters(strip_option)]
pub struct ResizeArgmaxOptions {
    /// Resizes to this height and width first.
    pub(super) via: Option<[usize; 2]>,
    /// Keeps this top, left, height and width of the scores, after any step to `via`.
    pub(super) window: Option<[usize; 4]>,
}

/// The rows and the columns that `window` keeps of planes of this height and width, or of `via`.
pub(super) fn kept(
    cells: [usize; 2],
    via: Option<[usize; 2]>,
    window: Option<[usize; 4]>,
) -> Result<[Range<usize>; 2]> {
    via.map_or(Ok(()), |via| expect_sides("via", via))?;
    let [height, width] = via.unwrap_or(cells);
    let [top, left, rows, columns] = window.unwrap_or([0, 0, height, width]);
    if rows == 0 || columns == 0 || top.saturating_add(rows) > height || left.saturating_add(columns) > width {
        let expected = format!("the top, left, height and width of some part of {height} x {width}");
        return Err(Error::input("window", expected, format!("{:?}", [top, left, rows, columns])));
    }
    Ok([top..top + rows, left..left + columns])
}

/// A checked resizing of the last two axes.
pub(super) struct Resizing<'a> {
    pub source: View<'a>,
    /// Across, and then down.
    pub axes: [Axis; 2],
}

impl<'a> Resizing<'a> {
    fn new(source: View<'a>, via: Option<[usize; 2]>, window: Option<[usize; 4]>, size: [usize; 2]) -> Result<Self> {
        let rows = source.shape().len() - 2;
        let kept = kept([source.shape()[rows], source.shape()[rows + 1]], via, window)?;
        let source = match via {
            Some(_) => source,
            None => source.narrow(rows, kept[0].clone()).narrow(rows + 1, kept[1].clone()),
        };
        let axes = [1, 0].map(|axis| {
            Axis::resizing(source.shape()[rows + axis], via.map(|via| (via[axis], kept[axis].clone())), size[axis])
        });
        Ok(Self { source, axes })
    }

    /// For the inputs of [`resize_masks`].
    pub fn of_masks(
        masks: View<'a>,
        clip: Option<View>,
        size: [usize; 2],
        options: &ResizeMasksOptions,
    ) -> Result<Self> {
        sampling::dims(masks.layout(), &[("clip", clip.as_ref().map(View::layout))])?;
        expect_sides("size", size)?;
        expect_number("threshold", options.threshold.unwrap_or_default())?;
        expect_cpu("masks", masks.gpu(), NO_GPU)?;
        expect_cpu("clip", clip.and_then(|clip| clip.gpu()), NO_GPU)?;
        Self::new(sampling::planes(masks), options.via, options.window, size)
    }

    pub fn grid<F: Real>(&self) -> Result<Grid<F>> {
        Grid::new([&self.axes[0], &self.axes[1]])
    }

    /// The columns, and those of `rows`, that a mask's clip keeps.
    pub fn clipped(&self, clips: &Boxes, nth: usize, rows: Range<usize>) -> Option<[Range<usize>; 2]> {
        let across = self.axes[0].clipped(clips.edges(nth, 0), self.axes[0].window.clone())?;
        Some([across.window, self.axes[1].clipped(clips.edges(nth, 1), rows)?.window])
    }
}

/// Resizes each mask bilinearly, as torch's `interpolate` does with `align_corners=False`.
///
/// `masks` is `[N, h, w]` or `[N, 1, h, w]`, and `output` is `[N, H, W]`. The options can put a first resizing and a cut
/// before that, as SAM and YOLO do, though nothing of that size is ever made. `clip` is as for
/// [`paste_masks`](crate::paste_masks). With a threshold, only the pixels near an outline are computed. For those
/// pixels as runs, see [`RleMasks::from_resized`](crate::RleMasks::from_resized).
///
/// ```
/// use boxwood::{ResizeMasksOptions, View, ViewMut, resize_masks};
///
/// let logits = View::new(&[-4.0f32, 4.0], &[1, 1, 2])?;
/// let mut values = [9.0f32; 4];
/// resize_masks(logits, None, &ResizeMasksOptions::default(), ViewMut::new(&mut values, &[1, 1, 4])?)?;
/// assert_eq!(values, [-4.0, -2.0, 2.0, 4.0]);
///
/// // The last quarter of the model's input was padding.
/// let (options, mut inside) = (ResizeMasksOptions::default().via([1, 4]).window([0, 0, 1, 3]), [9u8; 6]);
/// resize_masks(logits, None, &options.threshold(0.0), ViewMut::new(&mut inside, &[1, 1, 6])?)?;
/// assert_eq!(inside, [0, 0, 0, 0, 1, 1]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn resize_masks(masks: View, clip: Option<View>, options: &ResizeMasksOptions, output: ViewMut) -> Result<()> {
    sampling::dims(masks.layout(), &[])?;
    let size = sampling::expect_output(output.layout(), masks, options.threshold)?;
    let resizing = Resizing::of_masks(masks, clip, size, options)?;
    expect_cpu("output", output.gpu(), NO_GPU)?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    let (clips, masks) = (Boxes::new(clip)?, resizing.source);
    with_real!([masks.dtype(), output.dtype()], F => {
        let Some(threshold) = options.threshold else {
            let axis_of = |nth, axis: usize, pixels| resizing.axes[axis].clipped(clips.edges(nth, axis), pixels);
            return stretch(masks, &axis_of, (output, options.output_is_zeroed), |value: F| value);
        };
        let grid = resizing.grid::<F>()?;
        let tracer = || Tracer::new(&grid, threshold);
        for_each_band(output, !options.output_is_zeroed, masks.layout().len(), tracer, |tracer, nth, rows, band| {
            let top = rows.start;
            let Some(window) = resizing.clipped(&clips, nth, rows) else { return Ok(()) };
            as_slice(band, |pixels| tracer.trace(masks.select(0, nth), window, &mut Bytes { pixels, top, width: size[1] }))
        })
    })
}

/// Checks the shapes of the inputs of [`resize_argmax`], and returns that of its scores.
pub(super) fn argmax_dims(scores: &Layout, weights: Option<&Layout>) -> Result<[usize; 4]> {
    let [count, classes, height, width] = scores.dims("scores", "[N, K, h, w]")?;
    if !(sampling::are_sides([height, width]) && sampling::are_sides([classes; 2])) {
        return Err(scores.wrong_shape("scores", "with classes, rows and columns from 1 to 2^31 - 1"));
    }
    match weights {
        Some(weights) if weights.shape() != [classes] && weights.shape() != [count, classes] => {
            Err(weights.wrong_shape("weights", &format!("[{classes}] or [{count}, {classes}], like the scores")))
        }
        _ => Ok([count, classes, height, width]),
    }
}

/// For each pixel, the class whose resized score is largest. No score is ever stored at the size of the image.
///
/// `scores` is `[N, K, h, w]`, and is resized as by [`resize_masks`]. Each class is multiplied by its weight, if there
/// are `weights` of `[K]` or `[N, K]`. `output` is `[N, H, W]` in `i64`. The lowest class wins a tie, and NaN beats any
/// number.
///
/// ```
/// use boxwood::{ResizeArgmaxOptions, View, ViewMut, resize_argmax};
///
/// let (scores, mut classes) = (View::new(&[1.0f32, 0.0, 0.0, 1.0], &[1, 2, 1, 2])?, [9i64; 4]);
/// let (weights, options) = (View::new(&[4.0f32, 1.0], &[2])?, ResizeArgmaxOptions::default());
/// resize_argmax(scores, Some(weights), &options, ViewMut::new(&mut classes, &[1, 1, 4])?)?;
/// assert_eq!(classes, [0, 0, 0, 1]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn resize_argmax(
    scores: View,
    weights: Option<View>,
    options: &ResizeArgmaxOptions,
    output: ViewMut,
) -> Result<()> {
    let [count, classes, ..] = argmax_dims(scores.layout(), weights.as_ref().map(View::layout))?;
    let resizing = Resizing::new(scores, options.via, options.window, sampling::output_size(output.layout(), count)?)?;
    output.layout().expect_dtype("output", DType::I64)?;
    for (name, gpu) in
        [("scores", scores.gpu()), ("weights", weights.and_then(|it| it.gpu())), ("output", output.gpu())]
    {
        expect_cpu(name, gpu, NO_GPU)?;
    }
    if count == 0 {
        return Ok(());
    }
    with_real!([scores.dtype()], F => {
        let (grid, weights) = (resizing.grid::<F>()?, weights.map(RowMajor::<F>::of).transpose()?);
        let cycles = scores.layout().len().saturating_add(output.layout().len());
        for_each_band(output, false, cycles, || Contest::new(&grid, classes), |contest, nth, rows, band| {
            let weights = weights.as_deref().map(|all| &all[nth * classes % all.len()..][..classes]);
            as_slice(band, |target| contest.run(resizing.source.select(0, nth), weights, rows, target))
        })
    })
}
