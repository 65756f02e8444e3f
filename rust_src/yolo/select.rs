//! Which anchors of a head are detections.

use super::head::{BOX, Head};
use super::{YoloLayout, YoloOptions};
use crate::cpu::copy::RowMajor;
use crate::error::expect_number;
use crate::geometry::rotated::{RotatedBox, reduced};
use crate::{Detection, OverlapMetric, Result, View, memory, nms_rotated, owned};

/// Ultralytics suppresses among no more.
const MOST_ROTATED_CANDIDATES: usize = 30_000;

impl Head<'_> {
    /// One of an anchor's numbers.
    pub fn number(&self, found: &Detection, nth: usize) -> f32 {
        self.rows.element([found.image, found.index, nth]) as f32
    }

    /// The detections of all images, with upright boxes.
    pub fn upright(&self, options: &YoloOptions) -> Result<Vec<Detection>> {
        if self.layout == YoloLayout::V8 {
            let (boxes, scores) = (self.rows.narrow(2, 0..BOX), self.rows.narrow(2, BOX..self.first_extra));
            return owned::multiclass_nms(boxes, scores, options.max_output, &options.suppression);
        }
        let threshold = options.suppression.nms.score_threshold.unwrap_or(f64::NEG_INFINITY);
        expect_number("score_threshold", threshold)?;
        expect_number("iou_threshold", options.suppression.nms.iou_threshold)?;
        let mut all = Vec::new();
        for image in 0..self.rows.shape()[0] {
            // The score of the detection, or the objectness, above which no score can be.
            let (scores, mut passed) = (RowMajor::<f32>::of(self.rows.select(0, image).select(1, BOX))?, Vec::new());
            for (index, &score) in scores.iter().enumerate().filter(|&(_, &score)| score > threshold as f32) {
                memory::push(&mut passed, Detection { score, image, index, ..Detection::default() })?;
            }
            let found = match self.layout {
                YoloLayout::V5 => self.with_objectness(&passed, options)?,
                _ => self.as_listed(passed, options.max_output),
            };
            memory::reserve(&mut all, found.len())?;
            all.extend(found);
        }
        Ok(all)
    }

    fn with_objectness(&self, anchors: &[Detection], options: &YoloOptions) -> Result<Vec<Detection>> {
        let (mut rows, first_class) =
            (memory::with_capacity(memory::product([anchors.len(), self.first_extra]))?, BOX + 1);
        for anchor in anchors {
            let row = RowMajor::<f32>::of(self.rows.select(0, anchor.image).select(0, anchor.index))?;
            rows.extend_from_slice(&row[..first_class]);
            rows.extend(row[first_class..self.first_extra].iter().map(|score| score * anchor.score));
        }
        let rows = View::new(&rows, &[1, anchors.len(), self.first_extra])?;
        let (boxes, scores) = (rows.narrow(2, 0..BOX), rows.narrow(2, first_class..self.first_extra));
        let mut found = owned::multiclass_nms(boxes, scores, options.max_output, &options.suppression)?;
        for each in &mut found {
            (each.image, each.index) = (anchors[each.index].image, anchors[each.index].index);
        }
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

    /// The detections of a head with one image and rotated boxes. Their corners mean nothing.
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
        let rule = options.suppression.nms.metric(OverlapMetric::ProbIou).greedy(false).max_output(options.max_output);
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
