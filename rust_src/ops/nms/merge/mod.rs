//! Merges the boxes that NMS would drop into the ones that it keeps.

mod group;
mod search;

use std::str::FromStr;

use self::group::Group;
use self::search::Envelope;
use super::cpu::by_label;
use super::{Kind, NmsOptions, Plan, prepare};
use crate::cpu::copy::RowMajor;
use crate::cpu::corners::corner_dtype;
use crate::cpu::{labels, sort};
use crate::error::choose;
use crate::geometry::boxes::Corners;
use crate::real::{Real, with_real};
use crate::{Error, OverlapMetric, Result, View, device, memory};

/// How [`merge_boxes`] forms groups, and makes one box of each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MergeMethod {
    /// `"union"`: a box joins the best kept box that suppresses it. A group has its members' bounds and best score.
    #[default]
    Union,
    /// `"weighted"`: in order of score, a box joins the group whose box so far overlaps it most. A group has the mean
    /// of its members' boxes, weighted by score, and their mean score.
    Weighted,
}

impl FromStr for MergeMethod {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("method", name, [("union", Self::Union), ("weighted", Self::Weighted)])
    }
}

/// The settings of [`merge_boxes`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MergeBoxesOptions {
    nms: NmsOptions,
    method: MergeMethod,
}

impl MergeBoxesOptions {
    /// A box joins a group only if their overlap is strictly above `iou_threshold`, which must be 0 or more.
    pub fn new(iou_threshold: f64) -> Self {
        Self { nms: NmsOptions::new(iou_threshold), method: MergeMethod::Union }
    }

    /// [`Iou`](OverlapMetric::Iou) or [`Ios`](OverlapMetric::Ios).
    #[must_use]
    pub fn metric(self, metric: OverlapMetric) -> Self {
        Self { nms: self.nms.metric(metric), ..self }
    }

    /// The default is [`MergeMethod::Union`].
    #[must_use]
    pub fn method(self, method: MergeMethod) -> Self {
        Self { method, ..self }
    }
}

/// What [`merge_boxes`] returns. Groups come in the order of their best members.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct MergedBoxes {
    /// Each group's box, as (x1, y1, x2, y2).
    pub boxes: Vec<[f64; 4]>,
    /// Each group's score.
    pub scores: Vec<f64>,
    /// The index of each group's best member.
    pub keep: Vec<usize>,
    /// For each input box, the index of its group.
    pub groups: Vec<usize>,
}

/// Puts overlapping boxes into groups, and makes one box of each group. It runs only on the CPU.
///
/// `boxes` is `[N, 4]`, as (x1, y1, x2, y2), and `scores` is `[N]`. With `idxs`, which is `[N]`, only boxes with the
/// same label are merged.
///
/// ```
/// use boxwood::{MergeBoxesOptions, OverlapMetric, View, merge_boxes};
///
/// let boxes = [0.0f32, 0.0, 40.0, 20.0, 70.0, 0.0, 90.0, 20.0, 30.0, 0.0, 45.0, 20.0];
/// let (boxes, scores) = (View::new(&boxes, &[3, 4])?, View::new(&[0.9f32, 0.8, 0.7], &[3])?);
/// let merged = merge_boxes(boxes, scores, None, &MergeBoxesOptions::new(0.5).metric(OverlapMetric::Ios))?;
/// assert_eq!(merged.boxes, [[0.0, 0.0, 45.0, 20.0], [70.0, 0.0, 90.0, 20.0]]);
/// assert_eq!(merged.groups, [0, 1, 0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn merge_boxes(boxes: View, scores: View, idxs: Option<View>, options: &MergeBoxesOptions) -> Result<MergedBoxes> {
    let (plan, gpu) = prepare(Kind::Upright, boxes, scores, idxs, &options.nms)?;
    device::expect_cpu("boxes", gpu, "where boxes are merged")?;
    if plan.iou_threshold < 0.0 {
        return Err(Error::input("iou_threshold", "0 or more", plan.iou_threshold));
    }
    let (labels, values) = (idxs.map(labels::read).transpose()?, RowMajor::<f64>::of(scores)?);
    if options.method == MergeMethod::Weighted
        && let Some(row) = values.iter().position(|score| !(0.0..f64::INFINITY).contains(score))
    {
        return Err(Error::input("scores", "finite weights of 0 or more", format!("{} in row {row}", values[row])));
    }
    let order =
        with_real!([sort::score_dtype(scores.dtype())], S => sort::rank(&RowMajor::<S>::of(scores)?, plan.cutoff()))?;
    let job = Job { plan: &plan, method: options.method, scores: &values, labels: labels.as_deref(), order: &order };
    with_real!([corner_dtype(boxes)?], F => job.run(RowMajor::<F>::of(boxes)?.as_chunks::<4>().0))
}

struct Job<'a> {
    plan: &'a Plan,
    method: MergeMethod,
    scores: &'a [f64],
    labels: Option<&'a [i64]>,
    /// The indices of all boxes, best first.
    order: &'a [u32],
}

impl Job<'_> {
    fn run<F: Real>(&self, boxes: &[Corners<F>]) -> Result<MergedBoxes> {
        let leaders = by_label(boxes, self.labels, self.order, &|members, positions, leaders| {
            let position = |nth: usize| positions.map_or(nth, |positions| positions[nth] as usize);
            let weights = (0..members.len()).map(|nth| self.scores[self.order[position(nth)] as usize]);
            let weights = (self.method == MergeMethod::Weighted).then(|| memory::collect(weights)).transpose()?;
            let threshold = self.plan.rule().threshold;
            match self.plan.metric {
                OverlapMetric::Ios => Envelope::<F, true>::lead(members, weights.as_deref(), threshold, leaders),
                _ => Envelope::<F, false>::lead(members, weights.as_deref(), threshold, leaders),
            }?;
            leaders.iter_mut().for_each(|leader: &mut u32| *leader = position(*leader as usize) as u32);
            Ok(())
        })?;
        self.combine(boxes, &leaders)
    }

    /// `leaders` has, for each position in the ranking, that of the best member of its group.
    fn combine<F: Real>(&self, boxes: &[Corners<F>], leaders: &[u32]) -> Result<MergedBoxes> {
        let count = leaders.iter().zip(0..).filter(|&(&leader, position)| leader == position).count();
        let (mut merged, mut keep) = (memory::with_capacity::<Group>(count)?, memory::with_capacity(count)?);
        let mut groups = memory::filled(0, boxes.len())?;
        for (&index, &leader) in self.order.iter().zip(leaders) {
            let (index, leader) = (index as usize, self.order[leader as usize] as usize);
            if index == leader {
                groups[index] = keep.len();
                keep.push(index);
                merged.push(Group::new(boxes[index], self.scores[index]));
            } else {
                groups[index] = groups[leader];
                merged[groups[leader]].add(self.method, boxes[index], self.scores[index]);
            }
        }
        let boxes = memory::collect(merged.iter().map(|group| group.corners))?;
        Ok(MergedBoxes { boxes, scores: memory::collect(merged.iter().map(Group::score))?, keep, groups })
    }
}
