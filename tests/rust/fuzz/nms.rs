use boxwood::*;

use super::call::{Operator, Outcome, call};
use super::draw::{Draw, Kind, Tensor};

pub const OPERATORS: &[Operator] = &[
    ("nms", |draw| if draw.rng.u8(..20) == 0 { crowd(draw) } else { suppression(draw, 4, false) }),
    ("batched_nms", |draw| suppression(draw, 4, true)),
    ("nms_rotated", |draw| suppression(draw, 5, true)),
    ("soft_nms", soft),
    ("merge_boxes", merge),
    ("multiclass_nms", multiclass),
    ("yolo_detections", yolo),
];

/// Boxes, scores and labels.
fn candidates(draw: &mut Draw, columns: usize) -> [Tensor; 3] {
    let (count, reach, kind, labels) =
        (draw.size(3_000), draw.one_of([1.0, 100.0, 1e5]), draw.number(), draw.size(300));
    let labels = draw.tensor(kind, &[count], |draw, _| draw.rng.usize(..=labels) as f64);
    [draw.boxes(&[count, columns], reach, None), draw.floats(&[count], 1.0), labels]
}

pub fn assert_distinct(mut kept: Vec<usize>, scores: View) {
    kept.sort_unstable();
    assert!(kept.is_sorted_by(|a, b| a < b) && kept.last().is_none_or(|&last| last < scores.shape()[0]));
}

fn rule(draw: &mut Draw, columns: usize) -> NmsOptions {
    use OverlapMetric::{Ios, Iou, ProbIou};
    let options = NmsOptions::new(draw.setting());
    match columns {
        4 => options.metric(draw.one_of([Iou, Iou, Ios])),
        _ => options.metric(draw.one_of([Iou, Ios, ProbIou])).greedy(draw.rng.bool()),
    }
}

fn suppression(draw: &mut Draw, columns: usize, has_labels: bool) -> Outcome {
    let [boxes, scores, labels] = candidates(draw, columns);
    let mut options = rule(draw, columns);
    options = if draw.rng.bool() { options.score_threshold(draw.setting()) } else { options };
    options = if draw.rng.bool() { options.max_output(draw.count(0..300)) } else { options };
    call([], |_| {
        let kept = match (columns, has_labels) {
            (4, false) => nms(boxes.view()?, scores.view()?, &options),
            (4, true) => batched_nms(boxes.view()?, scores.view()?, labels.view()?, &options),
            _ => nms_rotated(boxes.view()?, scores.view()?, draw.one_of([None, Some(labels.view()?)]), &options),
        };
        assert_distinct(kept?, scores.view()?);
        Ok(())
    })
}

/// Enough boxes to be cut into strips, which must give what one thread gives.
fn crowd(draw: &mut Draw) -> Outcome {
    let (count, columns) = (draw.rng.usize(8_192..14_000), draw.one_of([4, 4, 5]));
    let (boxes, scores) = (draw.boxes(&[count, columns], 1e4, None), draw.floats(&[count], 1.0));
    let options = rule(draw, columns);
    let on_threads = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| match columns {
            4 => nms(boxes.view()?, scores.view()?, &options),
            _ => nms_rotated(boxes.view()?, scores.view()?, None, &options),
        })
    };
    call([], |_| {
        assert_eq!(on_threads(3)?, on_threads(1)?);
        Ok(())
    })
}

fn soft(draw: &mut Draw) -> Outcome {
    let [boxes, scores, labels] = candidates(draw, 4);
    let options = if draw.rng.bool() { SoftNmsOptions::linear } else { SoftNmsOptions::gaussian }(draw.setting());
    let options = if draw.rng.bool() { options.score_threshold(draw.setting()) } else { options };
    call([], |_| {
        let picked = soft_nms(boxes.view()?, scores.view()?, draw.one_of([None, Some(labels.view()?)]), &options)?;
        assert_distinct(picked.into_iter().map(|pick| pick.0).collect(), scores.view()?);
        Ok(())
    })
}

fn merge(draw: &mut Draw) -> Outcome {
    let [boxes, scores, labels] = candidates(draw, 4);
    let (threshold, metric) = (draw.setting(), draw.one_of([OverlapMetric::Iou, OverlapMetric::Ios]));
    let method = draw.one_of([MergeMethod::Union, MergeMethod::Weighted]);
    call([], |_| {
        let (boxes, labels) = (boxes.view()?, labels.view()?);
        // Labels are never negative, so they make valid weights.
        let scores = draw.one_of([scores.view()?, labels]);
        let options = MergeBoxesOptions::new(threshold).metric(metric).method(method);
        let (labels, rule) = (draw.one_of([None, Some(labels)]), NmsOptions::new(threshold).metric(metric));
        let merged = merge_boxes(boxes, scores, labels, &options)?;
        assert!(merged.keep.iter().enumerate().all(|(group, &leader)| merged.groups[leader] == group));
        if method == MergeMethod::Union {
            let kept =
                labels.map_or_else(|| nms(boxes, scores, &rule), |labels| batched_nms(boxes, scores, labels, &rule));
            assert_eq!(merged.keep, kept?);
        }
        Ok(())
    })
}

fn multiclass(draw: &mut Draw) -> Outcome {
    let [images, count, classes, most] = [3, 600, 140, 400].map(|most| draw.size(most));
    let shape = draw.one_of([vec![images, count, 4], vec![images, count, classes, 4]]);
    let (boxes, scores) = (draw.boxes(&shape, 100.0, None), draw.floats(&[images, count, classes], 1.0));
    let options = MulticlassNmsOptions::new(draw.setting()).class_agnostic(draw.rng.bool());
    let format = draw.one_of([BoxFormat::Xyxy, BoxFormat::Xywh, BoxFormat::Cxcywh]);
    let options = options.format(format).best_class(draw.rng.bool());
    let options = if draw.rng.bool() { options.score_threshold(draw.setting()) } else { options };
    if draw.is_owned() {
        let most = draw.count(0..400);
        return call([], |_| {
            assert_listed(&owned::multiclass_nms(boxes.view()?, scores.view()?, most, &options)?, most);
            Ok(())
        });
    }
    let outputs = [&[images, most][..], &[images, most], &[images]].map(|shape| draw.output(Kind::I64, shape));
    call(outputs, |[indices, labels, counts]| {
        let output = Detections { indices: indices.target()?, labels: labels.target()?, counts: counts.target()? };
        multiclass_nms(boxes.view()?, scores.view()?, &options, output)
    })
}

fn assert_listed(found: &[Detection], most: usize) {
    assert!(found.is_sorted_by_key(|object| object.image));
    for image in found.chunk_by(|a, b| a.image == b.image) {
        assert!(image.len() <= most && image.is_sorted_by(|a, b| a.score >= b.score || a.score.is_nan()));
    }
}

fn yolo(draw: &mut Draw) -> Outcome {
    let [images, classes, anchors] = [3, 90, 600].map(|most| draw.size(most));
    let (shape, kind, most) = ([images, 4 + classes, anchors], draw.number(), draw.count(0..400));
    let first_axis = draw.rng.usize(..2);
    let is_box = |nth: usize| nth / anchors.max(1) % (4 + classes) < 4;
    let head = draw.tensor(kind, &shape[first_axis..], |draw, nth| draw.value(if is_box(nth) { 100.0 } else { 1.0 }));
    let options = YoloOptions::default()
        .iou_threshold(draw.setting())
        .score_threshold(draw.setting())
        .max_output(most)
        .format(draw.one_of([BoxFormat::Xyxy, BoxFormat::Xywh, BoxFormat::Cxcywh]))
        .best_class(draw.rng.bool())
        .class_agnostic(draw.rng.bool());
    let options = if draw.rng.bool() { options.class_count(draw.count(1..classes + 2)) } else { options };
    call([], |_| yolo_detections(head.view()?, &options).map(|found| assert_listed(&found, most)))
}
