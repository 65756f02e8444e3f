//! From a detector's raw boxes and class scores to its final detections.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod shortlist;

use super::{NmsOptions, Plan};
use crate::device::{self, return_on_gpu};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{BoxFormat, Error, Result, View, ViewMut};

/// The settings of [`multiclass_nms`].
#[derive(Debug, Clone, Copy, PartialEq, derive_setters::Setters)]
pub struct MulticlassNmsOptions {
    #[setters(skip)]
    pub(crate) nms: NmsOptions,
    /// Whether each box takes part with its best class only, and classes suppress each other.
    pub(crate) class_agnostic: bool,
    /// How the four numbers of a box are read.
    pub(crate) format: BoxFormat,
    /// Whether each box takes part with its best class only. That alone does not make classes suppress each other.
    pub(crate) best_class: bool,
}

impl MulticlassNmsOptions {
    /// See [`NmsOptions::new`].
    pub fn new(iou_threshold: f64) -> Self {
        Self { nms: NmsOptions::new(iou_threshold), class_agnostic: false, format: BoxFormat::Xyxy, best_class: false }
    }

    /// See [`NmsOptions::score_threshold`].
    #[must_use]
    pub fn score_threshold(self, threshold: f64) -> Self {
        Self { nms: self.nms.score_threshold(threshold), ..self }
    }

    fn takes_best_class(&self) -> bool {
        self.best_class || self.class_agnostic
    }
}

/// Where [`multiclass_nms`] writes. All are `i64`.
#[derive(Debug)]
pub struct Detections<'a> {
    /// `[B, max_output]`: the kept boxes, best first, and then -1. Its shape sets `max_output`.
    pub indices: ViewMut<'a>,
    /// `[B, max_output]`: their classes, and then -1.
    pub labels: ViewMut<'a>,
    /// `[B]`: how many each image has.
    pub counts: ViewMut<'a>,
}

/// Filters a batch of boxes by score, and suppresses within each class of each image.
///
/// `boxes` is `[B, N, 4]`, or `[B, N, C, 4]` with a box for each class, by default as (x1, y1, x2, y2). `scores` is
/// `[B, N, C]`. Each pair of a box and a class is a candidate. Ties go to the lower box, and then to the lower class.
///
/// ```
/// use boxwood::{Detections, MulticlassNmsOptions, View, ViewMut, multiclass_nms};
///
/// // A head of shape [1, 4 + 2, 2], read in place: two nearly equal boxes, and two classes.
/// let head = [0.0f32, 1.0, 0.0, 1.0, 10.0, 11.0, 10.0, 11.0, 0.6, 0.9, 0.7, 0.1];
/// let boxes = View::with_strides(&head, &[1, 2, 4], &[12, 1, 2])?;
/// let scores = View::with_strides(&head[8..], &[1, 2, 2], &[12, 1, 2])?;
/// let (mut indices, mut labels, mut counts) = ([0i64; 3], [0i64; 3], [0i64]);
/// let detections = Detections {
///     indices: ViewMut::new(&mut indices, &[1, 3])?,
///     labels: ViewMut::new(&mut labels, &[1, 3])?,
///     counts: ViewMut::new(&mut counts, &[1])?,
/// };
/// multiclass_nms(boxes, scores, &MulticlassNmsOptions::new(0.5).score_threshold(0.25), detections)?;
/// assert_eq!((indices, labels, counts), ([1, 0, -1], [0, 1, -1], [2]));
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn multiclass_nms(boxes: View, scores: View, options: &MulticlassNmsOptions, output: Detections) -> Result<()> {
    let [images, count, classes] = check_shapes(boxes.layout(), scores.layout())?;
    let [_, max_output] = output.indices.layout().dims("indices", "[B, max_output]")?;
    let outputs = [("indices", &output.indices, 2), ("labels", &output.labels, 2), ("counts", &output.counts, 1)];
    for (name, view, axes) in outputs {
        view.layout().expect_shape(name, &[images, max_output][..axes])?;
        view.layout().expect_dtype(name, DType::I64)?;
    }
    let plan = Plan::with_settings(&options.nms.max_output(max_output), scores.dtype(), count * classes)?;
    let inputs = [("boxes", boxes.gpu()), ("scores", scores.gpu())];
    let gpu = device::common(inputs.into_iter().chain(outputs.map(|(name, view, _)| (name, view.gpu()))))?;
    return_on_gpu!(gpu => cuda::run(gpu, &plan, boxes, scores, options, output));
    cpu::run(&plan, boxes, scores, options, output)
}

/// The shape of the indices and the labels in [`multiclass_nms`]'s [`Detections`], for arguments of these shapes. The
/// counts have its first axis alone.
///
/// ```
/// assert_eq!(boxwood::multiclass_nms_output_shape(&[2, 8400, 4], &[2, 8400, 80], 300)?, [2, 300]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn multiclass_nms_output_shape(boxes: &[usize], scores: &[usize], max_output: usize) -> Result<[usize; 2]> {
    let [images, ..] = check_shapes(&Layout::of_shape("boxes", boxes)?, &Layout::of_shape("scores", scores)?)?;
    Layout::addressable("max_output", [images, max_output])
}

/// Returns B, N and C.
fn check_shapes(boxes: &Layout, scores: &Layout) -> Result<[usize; 3]> {
    let [images, count, classes] = scores.dims("scores", "[B, N, C]")?;
    if boxes.shape() != [images, count, 4] && boxes.shape() != [images, count, classes, 4] {
        let expected = format!("[{images}, {count}, 4] or [{images}, {count}, {classes}, 4], to go with scores");
        return Err(boxes.wrong_shape("boxes", &expected));
    }
    if u32::try_from(count * classes).is_err() {
        return Err(Error::input("scores", "fewer than 2^32 for each image", count * classes));
    }
    Ok([images, count, classes])
}
