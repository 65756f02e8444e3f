//! Non-maximum suppression.

mod border;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod declaration;
mod gaussian;
mod grid;
mod kept_boxes;
pub(crate) mod merge;
pub(crate) mod multiclass;
mod nms_box;
mod search;
pub(crate) mod soft;
mod strips;
mod tier;

use crate::cpu::sort::Cutoff;
use crate::device::{self, Gpu, return_on_gpu};
use crate::dtype::{DType, Scalar, with_element};
use crate::error::expect_number;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Error, OverlapMetric, Result, View};

/// The settings of [`nms`], [`batched_nms`] and [`nms_rotated`].
#[derive(Debug, Clone, Copy, PartialEq, derive_setters::Setters)]
pub struct NmsOptions {
    #[setters(skip)]
    pub(crate) iou_threshold: f64,
    /// Considers only boxes whose score is strictly above this, once it is rounded to the type of the scores.
    #[setters(strip_option)]
    pub(crate) score_threshold: Option<f64>,
    /// Stops after so many boxes, which are the first of the full result.
    #[setters(strip_option)]
    pub(crate) max_output: Option<usize>,
    /// What is compared with the threshold: [`Iou`](OverlapMetric::Iou), [`Ios`](OverlapMetric::Ios), or for rotated
    /// boxes [`ProbIou`](OverlapMetric::ProbIou).
    ///
    /// ```
    /// use boxwood::{NmsOptions, OverlapMetric, View, nms};
    ///
    /// let whole_and_part = [0.0f32, 0.0, 100.0, 100.0, 10.0, 10.0, 30.0, 30.0];
    /// let (boxes, scores) = (View::new(&whole_and_part, &[2, 4])?, View::new(&[0.9f32, 0.8], &[2])?);
    /// assert_eq!(nms(boxes, scores, &NmsOptions::new(0.5))?, [0, 1]);
    /// assert_eq!(nms(boxes, scores, &NmsOptions::new(0.5).metric(OverlapMetric::Ios))?, [0]);
    /// # Ok::<(), boxwood::Error>(())
    /// ```
    pub(crate) metric: OverlapMetric,
    /// Whether only kept boxes suppress others, as by default. Only [`nms_rotated`] takes `false`.
    pub(crate) greedy: bool,
}

impl NmsOptions {
    /// Drops a box when its IoU with a better, kept box is strictly above `iou_threshold`.
    pub fn new(iou_threshold: f64) -> Self {
        Self { iou_threshold, score_threshold: None, max_output: None, metric: OverlapMetric::Iou, greedy: true }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Upright,
    Rotated,
}

impl Kind {
    pub fn metrics(self) -> &'static [OverlapMetric] {
        match self {
            Self::Upright => &[OverlapMetric::Iou, OverlapMetric::Ios],
            Self::Rotated => &[OverlapMetric::Iou, OverlapMetric::Ios, OverlapMetric::ProbIou],
        }
    }
}

/// When one box suppresses a worse one.
#[derive(Clone, Copy)]
struct Rule<F> {
    threshold: F,
    /// Whether the better box must itself be kept.
    is_greedy: bool,
}

/// Checked settings.
pub(crate) struct Plan {
    iou_threshold: f64,
    score_threshold: Option<f64>,
    /// At most the number of boxes.
    max_output: usize,
    metric: OverlapMetric,
    is_greedy: bool,
}

/// A score of 0.3 is not above a threshold of 0.3, just as `scores > 0.3` has it.
pub(crate) fn as_a_score(threshold: f64, scores: DType) -> f64 {
    if scores.is_float() { with_element!(scores, T => <T as Scalar>::from_f64(threshold).to_f64()) } else { threshold }
}

impl Plan {
    /// For `count` candidates whose scores have the dtype `scores`.
    fn with_settings(options: &NmsOptions, scores: DType, count: usize) -> Result<Self> {
        expect_number("iou_threshold", options.iou_threshold)?;
        expect_number("score_threshold", options.score_threshold.unwrap_or_default())?;
        Ok(Self {
            // Adding zero turns -0 into +0, which can be divided by.
            iou_threshold: options.iou_threshold + 0.0,
            score_threshold: options.score_threshold.map(|threshold| as_a_score(threshold, scores)),
            max_output: options.max_output.map_or(count, |most| most.min(count)),
            metric: options.metric,
            is_greedy: options.greedy,
        })
    }

    fn rule<F: Real>(&self) -> Rule<F> {
        Rule { threshold: F::round_down(self.iou_threshold), is_greedy: self.is_greedy }
    }

    fn cutoff<S: Real>(&self) -> Cutoff<S> {
        Cutoff { above: self.score_threshold.map(S::round_down), nan: self.score_threshold.is_none() }
    }

    /// What a float32 IoU is above just when it is above the threshold.
    fn float_threshold(&self) -> f64 {
        f32::round_down(self.iou_threshold).into()
    }
}

pub(crate) fn check_shapes(kind: Kind, boxes: &Layout, scores: &Layout, idxs: Option<&Layout>) -> Result<()> {
    // An empty vector is how Python callers spell no boxes.
    let count =
        if boxes.shape() == [0] { 0 } else { boxes.rows("boxes", "N", if kind == Kind::Rotated { 5 } else { 4 })? };
    if u32::try_from(count).is_err() {
        return Err(Error::input("boxes", "fewer than 2^32 boxes", count));
    }
    scores.expect_shape("scores", &[count])?;
    idxs.map_or(Ok(()), |idxs| idxs.expect_shape("idxs", &[count]))
}

/// Checks boxes with their scores and labels, and tells which GPU they are on, if any.
fn check_tensors<'a>(kind: Kind, boxes: View<'a>, scores: View<'a>, idxs: Option<View<'a>>) -> Result<Option<&'a Gpu>> {
    check_shapes(kind, boxes.layout(), scores.layout(), idxs.as_ref().map(View::layout))?;
    device::common(
        [("boxes", boxes.gpu()), ("scores", scores.gpu())].into_iter().chain(idxs.map(|idxs| ("idxs", idxs.gpu()))),
    )
}

/// Checks a call, and tells which GPU it is for, if any.
pub(crate) fn prepare<'a>(
    kind: Kind,
    boxes: View<'a>,
    scores: View<'a>,
    idxs: Option<View<'a>>,
    options: &NmsOptions,
) -> Result<(Plan, Option<&'a Gpu>)> {
    let gpu = check_tensors(kind, boxes, scores, idxs)?;
    options.metric.expect_among(kind.metrics())?;
    if kind == Kind::Upright && !options.greedy {
        return Err(Error::input("greedy", "true for upright boxes", false));
    }
    let mut plan = Plan::with_settings(options, scores.dtype(), boxes.shape()[0])?;
    if kind == Kind::Rotated && boxes.dtype() != DType::F64 {
        // Their overlap is a float64. It is above this just when, rounded to float32, it is above the threshold.
        let below = plan.float_threshold();
        plan.iou_threshold = below.midpoint((below as f32).next_up().into());
    }
    Ok((plan, gpu))
}

pub(crate) fn run(
    kind: Kind,
    boxes: View,
    scores: View,
    idxs: Option<View>,
    options: &NmsOptions,
) -> Result<Vec<usize>> {
    let (plan, gpu) = prepare(kind, boxes, scores, idxs, options)?;
    return_on_gpu!(gpu => cuda::run(gpu, &plan, kind, boxes, scores, idxs)?.download());
    cpu::run(&plan, kind, boxes, scores, idxs)
}

/// Drops every box that overlaps a better one too much, and returns the indices of the rest, best first.
///
/// `boxes` is `[N, 4]`, as (x1, y1, x2, y2), and `scores` is `[N]`. NaN scores come first, and ties go to the lower
/// index.
///
/// ```
/// use boxwood::{NmsOptions, View, nms};
///
/// let boxes = [0.0f32, 0.0, 10.0, 10.0, 1.0, 1.0, 11.0, 11.0, 20.0, 20.0, 30.0, 30.0];
/// let scores = [0.8f32, 0.9, 0.7];
/// let keep = nms(View::new(&boxes, &[3, 4])?, View::new(&scores, &[3])?, &NmsOptions::new(0.5))?;
/// assert_eq!(keep, [1, 2]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn nms(boxes: View, scores: View, options: &NmsOptions) -> Result<Vec<usize>> {
    run(Kind::Upright, boxes, scores, None, options)
}

/// [`nms`] in which only boxes with the same label suppress each other.
///
/// `idxs` is `[N]` and holds the labels: integers, or floats with whole values.
///
/// ```
/// use boxwood::{NmsOptions, View, batched_nms};
///
/// let boxes = [0.0f32, 0.0, 10.0, 10.0].repeat(3);
/// let (scores, labels) = ([0.9f32, 0.8, 0.7], [5u8, 5, 2]);
/// let (boxes, scores, labels) = (View::new(&boxes, &[3, 4])?, View::new(&scores, &[3])?, View::new(&labels, &[3])?);
/// assert_eq!(batched_nms(boxes, scores, labels, &NmsOptions::new(0.5))?, [0, 2]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn batched_nms(boxes: View, scores: View, idxs: View, options: &NmsOptions) -> Result<Vec<usize>> {
    run(Kind::Upright, boxes, scores, Some(idxs), options)
}

/// [`nms`] of `[N, 5]` boxes, as (cx, cy, w, h, degrees counter-clockwise on screen), by the overlaps of
/// [`box_iou_rotated`](crate::box_iou_rotated). With `idxs`, it is [`batched_nms`].
///
/// ```
/// use boxwood::{NmsOptions, View, nms_rotated};
///
/// let boxes = [0.0f32, 0.0, 60.0, 10.0, 30.0, 0.0, 0.0, 60.0, 10.0, 32.0, 0.0, 0.0, 60.0, 10.0, -30.0];
/// let scores = [0.8f32, 0.9, 0.7];
/// let keep = nms_rotated(View::new(&boxes, &[3, 5])?, View::new(&scores, &[3])?, None, &NmsOptions::new(0.5))?;
/// assert_eq!(keep, [1, 2]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn nms_rotated(boxes: View, scores: View, idxs: Option<View>, options: &NmsOptions) -> Result<Vec<usize>> {
    run(Kind::Rotated, boxes, scores, idxs, options)
}
