//! Which object each of a detector's predictions is trained towards.

mod candidates;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod declaration;
mod measure;

use crate::OverlapMetric::{self, Ciou, Diou, Giou, Iou, ProbIou};
use crate::device::{self, return_on_gpu};
use crate::dtype::DType;
use crate::{Error, Result, View, ViewMut};

const METRICS: &[OverlapMetric] = &[Iou, Giou, Diou, Ciou, ProbIou];

/// The tensors of [`assign_task_aligned`], for `B` images with `A` predictions and `G` objects each.
///
/// A box is (x1, y1, x2, y2), or for [`OverlapMetric::ProbIou`] (cx, cy, w, h, degrees).
#[derive(Debug, Clone, Copy)]
pub struct AssignTaskAlignedInputs<'a> {
    pub(crate) scores: View<'a>,
    boxes: View<'a>,
    points: View<'a>,
    truth: View<'a>,
    labels: View<'a>,
    regions: Option<View<'a>>,
    /// With their overlaps.
    pairs: Option<[View<'a>; 2]>,
}

impl<'a> AssignTaskAlignedInputs<'a> {
    /// `scores`, `[B, A, C]`, and `boxes`, `[B, A, 4]`, are predicted at `points`, `[A, 2]`, as (x, y). The objects are
    /// `truth`, `[B, G, 4]`, with `labels`, `[B, G]`, in which -1 pads.
    pub fn new(scores: View<'a>, boxes: View<'a>, points: View<'a>, truth: View<'a>, labels: View<'a>) -> Self {
        Self { scores, boxes, points, truth, labels, regions: None, pairs: None }
    }

    /// Boxes in the shape of `truth`, whose points are the candidates in place of those in the objects' own boxes.
    #[must_use]
    pub fn regions(self, regions: View<'a>) -> Self {
        Self { regions: Some(regions), ..self }
    }

    /// The candidates themselves, as `[P, 3]` ascending rows of (image, object, point), and their `[P]` `overlaps` by a
    /// measure of your own. Boxes and points then give only their shapes.
    #[must_use]
    pub fn pairs(self, pairs: View<'a>, overlaps: View<'a>) -> Self {
        Self { pairs: Some([pairs, overlaps]), ..self }
    }

    /// What overlaps and alignments are rounded to.
    fn precision(&self) -> DType {
        let measured = [self.scores, self.boxes, self.truth].into_iter().chain(self.pairs.map(|pairs| pairs[1]));
        if measured.into_iter().any(|view| view.dtype() == DType::F64) { DType::F64 } else { DType::F32 }
    }
}

/// The settings of [`assign_task_aligned`]. The defaults are YOLO's.
#[derive(Debug, Clone, Copy, PartialEq, derive_setters::Setters)]
#[setters(strip_option)]
pub struct AssignTaskAlignedOptions {
    /// How many candidates each object claims. The default is 10.
    top_k: usize,
    /// The power of the score in an alignment. The default is 0.5.
    alpha: f64,
    /// The power of the overlap in an alignment. The default is 6.
    beta: f64,
    /// IoU, GIoU, DIoU, the default CIoU, or ProbIoU for rotated boxes.
    metric: OverlapMetric,
    /// The most points that an object keeps in the end. By default it keeps all that it has won.
    final_k: Option<usize>,
    /// What is added to an object's best alignment before its targets are divided by that. The default is 0.
    eps: f64,
    /// Whether a candidate with an alignment of 0 is never claimed, or kept by `final_k`. By default it may be.
    positive_only: bool,
}

impl Default for AssignTaskAlignedOptions {
    fn default() -> Self {
        Self { top_k: 10, alpha: 0.5, beta: 6.0, metric: Ciou, final_k: None, eps: 0.0, positive_only: false }
    }
}

/// Sizes that have been checked.
#[derive(Clone, Copy)]
struct Plan {
    images: usize,
    points: usize,
    classes: usize,
    objects: usize,
}

impl Plan {
    fn new(inputs: &AssignTaskAlignedInputs, options: &AssignTaskAlignedOptions) -> Result<Self> {
        options.metric.expect_among(METRICS)?;
        for (name, count) in [("top_k", Some(options.top_k)), ("final_k", options.final_k)] {
            if count == Some(0) {
                return Err(Error::input(name, "1 or more", 0));
            }
        }
        for (name, value) in [("alpha", options.alpha), ("beta", options.beta), ("eps", options.eps)] {
            if !(value.is_finite() && value >= 0.0) {
                return Err(Error::input(name, "a finite number of 0 or more", value));
            }
        }
        let [images, points, classes] = inputs.scores.layout().dims("scores", "[B, A, C]")?;
        inputs.scores.layout().expect_float("scores")?;
        let numbers = if options.metric == ProbIou { 5 } else { 4 };
        let [_, objects, _] = inputs.truth.layout().dims("truth", &format!("[B, G, {numbers}]"))?;
        let expect = |name, view: View, shape: &[usize], cause: &str| match view.shape() == shape {
            true => Ok(()),
            false => Err(view.layout().wrong_shape(name, &format!("{shape:?}, to go with {cause}"))),
        };
        expect("boxes", inputs.boxes, &[images, points, numbers], "scores and the metric")?;
        expect("points", inputs.points, &[points, 2], "scores")?;
        expect("truth", inputs.truth, &[images, objects, numbers], "scores and the metric")?;
        expect("labels", inputs.labels, &[images, objects], "truth")?;
        if let Some(regions) = inputs.regions {
            expect("regions", regions, inputs.truth.shape(), "truth")?;
        }
        if let Some([pairs, overlaps]) = inputs.pairs {
            expect("overlaps", overlaps, &[pairs.layout().rows("pairs", "P", 3)?], "pairs")?;
            if inputs.regions.is_some() {
                return Err(Error::input("regions", "none, as pairs lists the candidates", "a tensor"));
            }
        }
        for (name, count) in [("points", points), ("truth", objects)] {
            if count > i32::MAX as usize {
                return Err(Error::input(name, "fewer than 2^31 for each image", count));
            }
        }
        Ok(Self { images, points, classes, objects })
    }
}

/// The assigner of TOOD (Feng et al., 2021), with which YOLO trains. No array of objects by points is made.
///
/// 1. An object's candidates are the points inside its box. The edge counts for rotated boxes only.
/// 2. A candidate's alignment is `score^alpha * max(overlap, 0)^beta`, from the score of the object's class and the
///    overlap of the object with the box predicted there. Each object claims its `top_k` best.
/// 3. A point that several claim goes to the object that it overlaps most, among all that it is a candidate of. Each
///    object then keeps its `final_k` best. The lower index comes first among equals.
///
/// `matches`, `[B, A]` in `i64`, gets each point's object, or -1. `targets`, `[B, A]` in floats, gets the alignment,
/// scaled so that each object's best equals its best overlap. If an alignment is not finite, it ranks first, and all
/// the targets of its image are NaN.
///
/// ```
/// use boxwood::{AssignTaskAlignedInputs, AssignTaskAlignedOptions, View, ViewMut, assign_task_aligned};
///
/// // Two points lie in the object, and the box of the second fits it exactly.
/// let inputs = AssignTaskAlignedInputs::new(
///     View::new(&[0.9f32, 0.5, 0.9], &[1, 3, 1])?,
///     View::new(&[0.0f32, 0.0, 8.0, 8.0, 0.0, 0.0, 16.0, 8.0, 16.0, 0.0, 24.0, 8.0], &[1, 3, 4])?,
///     View::new(&[4.0f32, 4.0, 12.0, 4.0, 20.0, 4.0], &[3, 2])?,
///     View::new(&[0.0f32, 0.0, 16.0, 8.0], &[1, 1, 4])?,
///     View::new(&[0i64], &[1, 1])?,
/// );
/// let (mut matches, mut targets) = ([0i64; 3], [0.0f32; 3]);
/// let outputs = [ViewMut::new(&mut matches, &[1, 3])?, ViewMut::new(&mut targets, &[1, 3])?];
/// assign_task_aligned(inputs, &AssignTaskAlignedOptions::default().top_k(1), outputs)?;
/// assert_eq!((matches, targets), ([-1, 0, -1], [0.0, 1.0, 0.0]));
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn assign_task_aligned(
    inputs: AssignTaskAlignedInputs,
    options: &AssignTaskAlignedOptions,
    [matches, targets]: [ViewMut; 2],
) -> Result<()> {
    let plan = Plan::new(&inputs, options)?;
    matches.layout().expect_shape("matches", &[plan.images, plan.points])?;
    targets.layout().expect_shape("targets", &[plan.images, plan.points])?;
    targets.layout().expect_float("targets")?;
    matches.layout().expect_dtype("matches", DType::I64)?;
    let AssignTaskAlignedInputs { scores, boxes, points, truth, labels, regions, pairs } = inputs;
    let views = [("scores", scores), ("boxes", boxes), ("points", points), ("truth", truth), ("labels", labels)]
        .into_iter()
        .chain(regions.map(|regions| ("regions", regions)))
        .chain(["pairs", "overlaps"].into_iter().zip(pairs.into_iter().flatten()));
    let outputs = [("matches", matches.gpu()), ("targets", targets.gpu())];
    let gpu = device::common(views.map(|(name, view)| (name, view.gpu())).chain(outputs))?;
    return_on_gpu!(gpu => cuda::run(gpu, plan, inputs, options, [matches, targets]));
    cpu::run(plan, inputs, options, [matches, targets])
}
