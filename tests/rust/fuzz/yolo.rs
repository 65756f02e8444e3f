use boxwood::YoloLayout::*;
use boxwood::YoloTask::*;
use boxwood::*;

use super::call::{Operator, Outcome, call};
use super::draw::Draw;

pub const OPERATORS: &[Operator] = &[("yolo_frames", frames)];

fn frames(draw: &mut Draw) -> Outcome {
    let (task, layout) = (draw.one_of([Detect, Segment, Segment, Pose, Obb]), draw.one_of([V5, V8, V8, EndToEnd]));
    let [images, classes, coefficients, points] = [2, 4, 5, 3].map(|most| draw.size(most));
    let (size, keypoint_shape) = ([(); 2].map(|()| 32 * draw.size(3)), [points, draw.one_of([2, 3])]);
    let extras = match task {
        Segment => coefficients,
        Pose => points * keypoint_shape[1],
        _ => usize::from(task == Obb),
    };
    let (cells, first_extra) =
        (size[0] * size[1] * 21 / 1024, if layout == EndToEnd { 6 } else { 4 + usize::from(layout == V5) + classes });
    let (anchors, numbers) = (if layout == V5 { 3 * cells } else { cells }, first_extra + extras);
    let (kind, shape) =
        (draw.float(), if layout == V8 { [images, numbers, anchors] } else { [images, anchors, numbers] });
    let head = draw.tensor(kind, &shape, |draw, nth| {
        // A spoiled shape may have elements although there are no anchors.
        match if layout == V8 { nth / anchors.max(1) % numbers } else { nth % numbers } {
            5 if layout == EndToEnd => draw.rng.u8(..3).into(),
            number if number < 4 || (number >= first_extra && task != Pose) => draw.value(90.0),
            _ => draw.rng.f64(),
        }
    });
    let stride = draw.one_of([1, 2, 4, 4, 4, 8]);
    let prototypes = draw.floats(&[images, coefficients, size[0] / stride, size[1] / stride], 1.0);
    let frames: Vec<_> = (0..draw.one_of([1, images])).map(|_| [draw.count(1..200), draw.count(1..200)]).collect();
    let most = draw.count(0..30);
    let mut options = YoloOptions::default().max_output(most).class_agnostic(draw.rng.bool());
    match draw.rng.u8(..4) {
        0 => options = options.score_threshold(draw.setting()).iou_threshold(draw.setting()),
        1 => options = options.class_count(draw.count(1..4)),
        _ => {}
    }
    let options = if draw.rng.bool() { options.layout(layout) } else { options };
    let has_keypoint_shape = draw.rng.u8(..if task == Pose { 2 } else { 16 }) == 0;
    let options = if has_keypoint_shape { options.keypoint_shape(keypoint_shape) } else { options };
    call([], |_| {
        let outputs = [head.view()?, prototypes.view()?];
        for found in yolo_frames(&outputs[..1 + usize::from(task == Segment)], size, &frames, task, &options)? {
            let count = found.detections.len();
            assert!(count <= most && found.detections.is_sorted_by(|a, b| a.score >= b.score));
            assert!(found.masks.is_none_or(|masks| masks.len() == count && masks.areas().all(|area| area > 0)));
            assert!(found.keypoints.is_none_or(|keypoints| keypoints.shape()[0] == count));
            assert!(found.rotated_boxes.is_none_or(|boxes| boxes.len() == count));
        }
        Ok(())
    })
}
