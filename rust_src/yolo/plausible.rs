//! Refuses a head whose numbers show that it is not what its shape suggests, as when it is of another task.

use super::head::{BOX, Head, Outputs};
use super::{YoloLayout, YoloOptions, YoloTask};
use crate::cpu::copy::RowMajor;
use crate::{Detection, Error, Result};

/// A quantised model's probabilities can be a step beyond 0 and 1.
const PROBABILITIES: std::ops::RangeInclusive<f32> = -0.02..=1.02;
/// No box in pixels has all its numbers within this of 0.
const NORMALISED: f32 = 2.0;

/// A height and a width that are swapped give as many anchors, but leave many of them well outside the input.
pub(super) fn check_size(head: &Head, size: [usize; 2]) -> Result<()> {
    const MARGIN: usize = 32;
    if head.layout == YoloLayout::EndToEnd || size[0] == size[1] {
        return Ok(());
    }
    let (shorter, number) = if size[0] < size[1] { (size[0], 1) } else { (size[1], 0) };
    let centres = RowMajor::<f32>::of(head.rows.select(1, number))?;
    if 20 * centres.iter().filter(|&&centre| centre > (shorter + MARGIN) as f32).count() > centres.len() {
        let got = format!("{size:?}, beyond which many of its boxes lie");
        return Err(Error::input("input_size", "the model's height, and then its width", got));
    }
    Ok(())
}

/// Judges `outputs` by what was `found` in them. A score of NaN proves nothing, and passes.
pub(super) fn check(outputs: &Outputs, found: &[Detection], task: YoloTask, options: &YoloOptions) -> Result<()> {
    let (head, is_listed) = (outputs.head, outputs.head.layout == YoloLayout::EndToEnd);
    let refusal = |expected: &str, got: String| {
        let expected = format!("{expected}, for the task {:?} and the layout {:?}", task.name(), head.layout.name());
        let hint = match (task, options.keypoint_shape) {
            (YoloTask::Pose, None) => ". Unless the model has COCO's 17 key points, give its keypoint_shape",
            _ => "",
        };
        Err(Error::input("outputs", expected, got + hint))
    };
    for each in found {
        let row = RowMajor::<f32>::of(head.rows.select(0, each.index))?;
        let scores = &row[BOX..if is_listed { BOX + 1 } else { head.first_extra }];
        let has_confidences = outputs.keypoint_shape.is_some_and(|shape| shape[1] == 3);
        let confidences = row[head.first_extra..].iter().skip(2).step_by(3).filter(|_| has_confidences);
        if let Some(score) =
            scores.iter().chain(confidences).find(|score| !(PROBABILITIES.contains(score) || score.is_nan()))
        {
            return refusal("scores from 0 to 1", format!("{score}, as from a model for another task"));
        }
        if is_listed && row[BOX + 1] != each.label as f32 {
            return refusal("a whole class after each score", format!("{}, as from a transposed head", row[BOX + 1]));
        }
        if let Some(count) = options.class_count.filter(|&count| each.label >= count) {
            return refusal(&format!("classes below the class_count of {count}"), each.label.to_string());
        }
    }
    if !found.is_empty() && found.iter().all(|each| (0..BOX).all(|nth| head.number(each, nth).abs() < NORMALISED)) {
        return refusal("boxes in the pixels of the model's input", "boxes that are normalised".into());
    }
    if matches!(task, YoloTask::Pose | YoloTask::Obb) && !is_listed && options.class_count.is_none() {
        let numbers = RowMajor::<f32>::of(head.rows.select(1, head.first_extra))?;
        let tiny = numbers.iter().filter(|&&number| number > 0.0 && number < 0.01).count();
        // Key points are in pixels. Angles could lie from 0 to 1, but would not mostly be tiny without being 0.
        let are_scores = numbers.iter().all(|number| (0.0..=1.0).contains(number))
            && (2 * tiny > numbers.len() || (task == YoloTask::Pose && !found.is_empty()));
        if are_scores {
            let expected =
                if task == YoloTask::Obb { "angles after the scores" } else { "key points after the scores" };
            return refusal(expected, "what look like more scores".into());
        }
    }
    Ok(())
}
