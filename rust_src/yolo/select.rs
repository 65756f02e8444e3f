//! Which anchors of a head are detections.

use super::head::{BOX, Head};
use super::{YoloLayout, YoloOptions};
use crate::cpu::copy::RowMajor;
use crate::dtype::Scalar;
use crate::error::expect_number;
use crate::geometry::rotated::{RotatedBox, reduced};
use crate::ops::nms::as_a_score;
use crate::real::{Real, with_real};
use crate::{Detection, OverlapMetric, Result, View, memory, nms_rotated};

/// Ultralytics suppresses among no more.
const MOST_ROTATED_CANDIDATES: usize = 30_000;

impl Head<'_> {
    /// One of an anchor's numbers.
    pub fn number(&self, found: &Detection, nth: usize) -> f32 {
        self.rows.element([found.index, nth]) as f32
    }

    /// The detections, with upright boxes.
    pub fn upright(&self, options: &YoloOptions) -> Result<Vec<Detection>> {
        if self.layout == YoloLayout::V8 {
            return options.suppress(self.rows.insert_axis(0)?, BOX..self.first_extra);
        }
        let threshold = options.suppression.nms.score_threshold.unwrap_or(f64::NEG_INFINITY);
        expect_number("score_threshold", threshold)?;
        expect_number("iou_threshold", options.suppression.nms.iou_threshold)?;
        let threshold = as_a_score(threshold, self.rows.dtype());
        with_real!([self.rows.dtype()], F => {
            // The score of the detection, or the objectness, above which no score can be.
            let (scores, mut passed) = (RowMajor::<F>::of(self.rows.select(1, BOX))?, Vec::new());
            for (index, &score) in scores.iter().enumerate().filter(|&(_, &score)| score > F::from_f64(threshold)) {
                memory::push(&mut passed, Detection { score: score.to_f64() as f32, index, ..Detection::default() })?;
            }
            match self.layout {
                YoloLayout::V5 => self.with_objectness::<F>(&passed, &options.score_threshold(threshold)),
                _ => Ok(self.as_listed(passed, options.max_output)),
            }
        })
    }

    fn with_objectness<F: Real>(&self, anchors: &[Detection], options: &YoloOptions) -> Result<Vec<Detection>> {
        let (mut rows, first_class) =
            (memory::with_capacity(memory::product([anchors.len(), self.first_extra]))?, BOX + 1);
        for anchor in anchors {
            let row = RowMajor::<F>::of(self.rows.select(0, anchor.index))?;
            rows.extend_from_slice(&row[..first_class]);
            rows.extend(row[first_class..self.first_extra].iter().map(|&score| score * row[BOX]));
        }
        let rows = View::new(&rows, &[1, anchors.len(), self.first_extra])?;
        let mut found = options.suppress(rows, first_class..self.first_extra)?;
        found.iter_mut().for_each(|each| each.index = anchors[each.index].index);
        Ok(found)
    }

    fn as_listed(&self, mut found: Vec<Detection>, most: usize) -> Vec<Detection> {
        found.sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(a.index.cmp(&b.index)));
        found.truncate(most);
        for each in &mut found {
            each.corners = std::array::from_fn(|nth| self.number(each, nth));
            each.label = self.number(each, self.layout.first_class()) as usize;
        }
        found
    }

    /// A detection's (cx, cy, w, h, degrees counter-clockwise), from a head whose angle is in radians and clockwise.
    pub fn rotated_box(&self, found: &Detection) -> [f32; 5] {
        let [x, y, width, height, angle] = [0, 1, 2, 3, self.first_extra].map(|nth| self.number(found, nth));
        [x, y, width.abs(), height.abs(), -angle.to_degrees()]
    }

    /// The detections of a head with rotated boxes. Their corners mean nothing.
    pub fn rotated(&self, options: &YoloOptions) -> Result<Vec<Detection>> {
        if self.layout == YoloLayout::EndToEnd {
            return self.upright(options);
        }
        // Nothing is above this threshold, so it lists the candidates, best first.
        let listing = options.iou_threshold(f64::INFINITY).max_output(MOST_ROTATED_CANDIDATES);
        let candidates = self.upright(&listing)?;
        let boxes = memory::collect(candidates.iter().map(|each| self.rotated_box(each)))?;
        let scores = memory::collect(candidates.iter().map(|each| each.score))?;
        let labels = memory::collect(candidates.iter().map(|each| each.label as i64))?;
        // They have passed the threshold already, in the head's own precision.
        let rule = options.suppression.nms.score_threshold(f64::NEG_INFINITY);
        let rule = rule.metric(OverlapMetric::ProbIou).greedy(false).max_output(options.max_output);
        let (boxes, scores) =
            (View::new(boxes.as_flattened(), &[boxes.len(), 5])?, View::new(&scores, &[scores.len()])?);
        let labels = (!options.suppression.class_agnostic).then_some(View::new(&labels, &[labels.len()])?);
        memory::collect(nms_rotated(boxes, scores, labels, &rule)?.into_iter().map(|nth| candidates[nth]))
    }
}

/// The upright box around a rotated one.
pub(super) fn corners_around(numbers: [f32; 5]) -> [f32; 4] {
    let [x, y, width, height, degrees] = numbers.map(f64::from);
    let [across, down] = RotatedBox::new([x, y, width, height, reduced(degrees)]).reach();
    [x - across, y - down, x + across, y + down].map(|corner| corner as f32)
}
