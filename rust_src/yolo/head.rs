//! Which numbers of a model's output mean what. Whatever could be read in two ways is refused.

use super::{YoloLayout, YoloOptions, YoloTask};
use crate::{Error, Result, View};

/// The levels of the usual models, and of their P2 and P6 forms.
const STRIDES: [&[usize]; 3] = [&[8, 16, 32], &[4, 8, 16, 32], &[8, 16, 32, 64]];
/// In YOLOv5.
const ANCHORS_IN_A_CELL: usize = 3;
/// The rows of a head that has chosen its detections itself, unless it was told otherwise.
const USUAL_ROWS: usize = 300;
const COCO_KEYPOINTS: [usize; 2] = [17, 3];
const COCO_NUMBERS: usize = COCO_KEYPOINTS[0] * COCO_KEYPOINTS[1];

pub(super) const BOX: usize = 4;

/// A model's output for one image.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    /// `[anchors, numbers]`.
    pub rows: View<'a>,
    pub layout: YoloLayout,
    /// The first number of the mask's coefficients, the key points or the angle.
    pub first_extra: usize,
}

impl YoloLayout {
    /// Where the classes start, or for a head that names one, where that is.
    pub(super) fn first_class(self) -> usize {
        BOX + usize::from(self != Self::V8)
    }

    /// `[B, anchors, numbers]`.
    fn rows(self, batch: View) -> View {
        if self == Self::V8 { batch.swap_axes(1, 2) } else { batch }
    }

    /// Whether a model with an input of this `size` has so many `anchors`.
    fn has_anchors(self, anchors: usize, size: [usize; 2]) -> bool {
        let mut counts = STRIDES.into_iter().map(|strides| cells(size, strides));
        match self {
            Self::V8 => counts.any(|cells| cells == anchors),
            Self::V5 => counts.any(|cells| cells.saturating_mul(ANCHORS_IN_A_CELL) == anchors),
            Self::EndToEnd => anchors <= cells(size, STRIDES[0]).max(USUAL_ROWS),
        }
    }

    /// Whether an anchor can have so many `numbers`, for a task that adds so many `extras`.
    fn has_numbers(self, numbers: usize, extras: Extras, classes: Option<usize>) -> bool {
        let classes = if self == Self::EndToEnd { Some(1) } else { classes };
        let Some(left) = numbers.checked_sub(self.first_class().saturating_add(classes.unwrap_or(1))) else {
            return false;
        };
        match (extras, classes) {
            (Extras::Exactly(extras), Some(_)) => left == extras,
            (Extras::Exactly(extras), None) => left >= extras,
            (Extras::SomeKeypoints, _) => left >= 2,
        }
    }

    fn spelled(self, extras: Extras, size: [usize; 2], classes: Option<usize>) -> String {
        let (cells, classes) = (cells(size, STRIDES[0]), classes.map_or("classes".into(), |count| count.to_string()));
        let extras = match extras {
            Extras::Exactly(0) => String::new(),
            Extras::Exactly(count) => format!(" + {count}"),
            Extras::SomeKeypoints => " + key points".into(),
        };
        match self {
            Self::V8 => format!("[B, 4 + {classes}{extras}, {cells}]"),
            Self::V5 => format!("[B, {}, 5 + {classes}{extras}]", cells.saturating_mul(ANCHORS_IN_A_CELL)),
            Self::EndToEnd => format!("[B, detections, 6{extras}]"),
        }
    }
}

fn cells([height, width]: [usize; 2], strides: &[usize]) -> usize {
    strides
        .iter()
        .map(|&stride| height.div_ceil(stride).saturating_mul(width.div_ceil(stride)))
        .fold(0, usize::saturating_add)
}

#[derive(Clone, Copy)]
enum Extras {
    Exactly(usize),
    SomeKeypoints,
}

/// The outputs of a model for one image, once they are known to go with its task.
pub(super) struct Outputs<'a> {
    pub head: Head<'a>,
    /// `[coefficients, rows, columns]`, for masks.
    pub prototypes: Option<View<'a>>,
    /// How many key points there are, and how many numbers each has.
    pub keypoint_shape: Option<[usize; 2]>,
}

impl<'a> Outputs<'a> {
    /// Gives those of each image of the batch.
    pub fn read(
        outputs: &[View<'a>],
        size: [usize; 2],
        task: YoloTask,
        options: &YoloOptions,
    ) -> Result<impl ExactSizeIterator<Item = Self>> {
        let (head, prototypes) = head_and_prototypes(outputs, size, task)?;
        let extras = match (task, prototypes, options.keypoint_shape) {
            (_, Some(prototypes), None) => Extras::Exactly(prototypes.shape()[1]),
            (YoloTask::Pose, _, Some([count @ (1..), numbers @ (2 | 3)])) => {
                Extras::Exactly(count.saturating_mul(numbers))
            }
            (YoloTask::Pose, _, None) => Extras::SomeKeypoints,
            (_, _, Some(shape)) => {
                let expected = "a count of key points and 2 or 3, and only for the task \"pose\"";
                return Err(Error::input("keypoint_shape", expected, format!("{shape:?}")));
            }
            _ => Extras::Exactly(usize::from(task == YoloTask::Obb)),
        };
        if options.layout.is_none() && !size.iter().all(|side| side.is_multiple_of(32)) {
            return Err(Error::input(
                "input_size",
                "the model's, in multiples of 32, or else a layout",
                format!("{size:?}"),
            ));
        }
        if options.class_count == Some(0) {
            return Err(Error::input("class_count", "1 or more", 0));
        }
        let layout = layout_of(head, size, task, extras, options)?;
        let rows = layout.rows(head);
        let (numbers, classes) =
            (rows.shape()[2], if layout == YoloLayout::EndToEnd { Some(1) } else { options.class_count });
        let (extras, keypoint_shape) = match extras {
            Extras::Exactly(extras) => (extras, options.keypoint_shape),
            Extras::SomeKeypoints => {
                let shape = keypoint_shape(numbers - layout.first_class(), classes, head)?;
                (shape[0] * shape[1], Some(shape))
            }
        };
        Ok((0..rows.shape()[0]).map(move |image| Self {
            head: Head { rows: rows.select(0, image), layout, first_extra: numbers - extras },
            prototypes: prototypes.map(|batch| batch.select(0, image)),
            keypoint_shape,
        }))
    }
}

fn head_and_prototypes<'a>(
    outputs: &[View<'a>],
    size: [usize; 2],
    task: YoloTask,
) -> Result<(View<'a>, Option<View<'a>>)> {
    for output in outputs {
        crate::owned::expect_cpu("outputs", *output)?;
        output.layout().expect_float("outputs")?;
    }
    let axes = |output: View| output.shape().len();
    let refusal = |expected: String| {
        let shapes: Vec<_> = outputs.iter().map(View::shape).collect();
        Err(Error::input("outputs", expected, format!("the shapes {shapes:?}")))
    };
    match (task, outputs) {
        (YoloTask::Segment, &[head, prototypes] | &[prototypes, head]) if axes(head) == 3 && axes(prototypes) == 4 => {
            let (shape, stride) = (prototypes.shape(), size[0].checked_div(prototypes.shape()[2]).unwrap_or(0));
            if shape[0] != head.shape()[0]
                || shape[1] == 0
                || [2, 3].map(|axis| shape[axis].saturating_mul(stride)) != size
            {
                let ([height, width], images) = (size.map(|side| side / 4), head.shape()[0]);
                return refusal(format!(
                    "prototypes such as [{images}, 32, {height}, {width}], for an input_size of {size:?}"
                ));
            }
            Ok((head, Some(prototypes)))
        }
        (YoloTask::Segment, _) => {
            refusal("a head of three axes and prototypes of four, for the task \"segment\"".into())
        }
        (_, &[head]) if axes(head) == 3 => Ok((head, None)),
        (_, &[head]) if axes(head) == 2 => Ok((head.insert_axis(0)?, None)),
        _ => refusal(format!(
            "one head of three axes for the task {:?}, and prototypes only for \"segment\"",
            task.name()
        )),
    }
}

fn layout_of(
    head: View,
    size: [usize; 2],
    task: YoloTask,
    extras: Extras,
    options: &YoloOptions,
) -> Result<YoloLayout> {
    // YOLOv5 has only boxes and masks.
    let has_task = |layout| layout != YoloLayout::V5 || matches!(task, YoloTask::Detect | YoloTask::Segment);
    let allowed =
        || YoloLayout::ALL.into_iter().filter(|&each| options.layout.map_or(has_task(each), |given| given == each));
    let mut fitting = allowed().filter(|layout| {
        let [anchors, numbers] = [1, 2].map(|axis| layout.rows(head).shape()[axis]);
        layout.has_numbers(numbers, extras, options.class_count)
            && (options.layout.is_some() || layout.has_anchors(anchors, size))
    });
    match (fitting.next(), fitting.next()) {
        (Some(layout), None) => Ok(layout),
        // Any length could be key points, but not by chance that of the anchors.
        (Some(YoloLayout::V8), Some(_)) if matches!(extras, Extras::SomeKeypoints) => Ok(YoloLayout::V8),
        (Some(first), Some(second)) => {
            let expected = format!(
                "{:?} or {:?}, as a head of shape {:?} could be either",
                first.name(),
                second.name(),
                head.shape()
            );
            Err(Error::input("layout", expected, "none"))
        }
        (None, _) => {
            let shapes: Vec<_> = allowed().map(|layout| layout.spelled(extras, size, options.class_count)).collect();
            let expected =
                format!("{}, for the task {:?} at an input_size of {size:?}", shapes.join(" or "), task.name());
            Err(head.layout().wrong_shape("outputs", &expected))
        }
    }
}

/// For an anchor that has so many `numbers` for its classes and its key points.
fn keypoint_shape(numbers: usize, classes: Option<usize>, head: View) -> Result<[usize; 2]> {
    match (numbers - classes.unwrap_or(1), classes) {
        // With any other shape, some pixels would be read as probabilities or the reverse, which is refused later.
        (COCO_NUMBERS, _) | (COCO_NUMBERS.., None) => Ok(COCO_KEYPOINTS),
        _ => {
            let expected =
                format!("the model's, as a head of shape {:?} for the task \"pose\" does not tell it", head.shape());
            Err(Error::input("keypoint_shape", expected, "none"))
        }
    }
}
