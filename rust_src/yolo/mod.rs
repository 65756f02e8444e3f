//! From the raw outputs of a YOLO model to its detections.

pub(crate) mod frames;
mod head;
mod masks;
mod plausible;
mod select;

use std::ops::Range;
use std::str::FromStr;

use crate::error::choose;
use crate::{BoxFormat, Detection, Error, MulticlassNmsOptions, NmsOptions, Result, View, owned};
use head::BOX;

/// What a model was trained for. Each is parsed from the name that Ultralytics gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum YoloTask {
    /// `"detect"`: upright boxes.
    Detect,
    /// `"segment"`: also a mask for each.
    Segment,
    /// `"pose"`: also key points for each.
    Pose,
    /// `"obb"`: rotated boxes.
    Obb,
}

impl YoloTask {
    fn name(self) -> &'static str {
        match self {
            Self::Detect => "detect",
            Self::Segment => "segment",
            Self::Pose => "pose",
            Self::Obb => "obb",
        }
    }
}

impl FromStr for YoloTask {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("task", name, [Self::Detect, Self::Segment, Self::Pose, Self::Obb].map(|task| (task.name(), task)))
    }
}

/// How a head is laid out. In each, an anchor's last numbers are its mask's coefficients, its key points or its angle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum YoloLayout {
    /// `"v5"`: `[B, anchors, 5 + classes]`, with an objectness before the scores, as in YOLOv5 and v7.
    V5,
    /// `"v8"`: `[B, 4 + classes, anchors]`, as in YOLOv8 and 11.
    V8,
    /// `"end2end"`: `[B, detections, 6]`, as corners, a score and a class, which need no NMS. So are YOLO26, YOLOv10, and
    /// any model that was exported with its NMS.
    EndToEnd,
}

impl YoloLayout {
    const ALL: [Self; 3] = [Self::V8, Self::V5, Self::EndToEnd];

    fn name(self) -> &'static str {
        match self {
            Self::V5 => "v5",
            Self::V8 => "v8",
            Self::EndToEnd => "end2end",
        }
    }
}

impl FromStr for YoloLayout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("layout", name, Self::ALL.map(|layout| (layout.name(), layout)))
    }
}

/// The settings of [`yolo_frames`](crate::yolo_frames) and [`yolo_detections`]. The defaults are those with which
/// Ultralytics predicts.
#[derive(Debug, Clone, Copy, PartialEq, derive_setters::Setters)]
#[non_exhaustive]
pub struct YoloOptions {
    #[setters(skip)]
    suppression: MulticlassNmsOptions,
    /// The most detections that an image gives. The default is 300.
    max_output: usize,
    /// How many classes the model has. `yolo_frames` works that out, and checks it if it is given. `yolo_detections` takes
    /// all rows after the boxes for scores unless it is given.
    #[setters(strip_option)]
    pub(crate) class_count: Option<usize>,
    /// For `yolo_frames`, if the head's shape leaves that open, or if the model has unusual strides.
    #[setters(strip_option)]
    pub(crate) layout: Option<YoloLayout>,
    /// For `yolo_frames`: how many key points an object has, and 2, or 3 with a confidence. COCO's 17 need not be given.
    #[setters(strip_option)]
    pub(crate) keypoint_shape: Option<[usize; 2]>,
}

impl Default for YoloOptions {
    fn default() -> Self {
        let suppression =
            MulticlassNmsOptions::new(0.7).score_threshold(0.25).format(BoxFormat::Cxcywh).best_class(true);
        Self { suppression, max_output: 300, class_count: None, layout: None, keypoint_shape: None }
    }
}

impl YoloOptions {
    /// A box is dropped when its IoU with a better, kept one is strictly above this. The default is 0.7.
    #[must_use]
    pub fn iou_threshold(self, iou_threshold: f64) -> Self {
        let nms = NmsOptions { iou_threshold, ..self.suppression.nms };
        Self { suppression: MulticlassNmsOptions { nms, ..self.suppression }, ..self }
    }

    /// Only scores strictly above this count. The default is 0.25.
    #[must_use]
    pub fn score_threshold(self, threshold: f64) -> Self {
        Self { suppression: self.suppression.score_threshold(threshold), ..self }
    }

    /// How the four numbers of an upright box are read. The default is [`BoxFormat::Cxcywh`]. A head that is
    /// [`EndToEnd`](YoloLayout::EndToEnd) always has corners.
    #[must_use]
    pub fn format(self, format: BoxFormat) -> Self {
        Self { suppression: self.suppression.format(format), ..self }
    }

    /// Whether an anchor takes part with its best class only, as by default. If not, it can give a detection for each
    /// class, as when Ultralytics validates.
    #[must_use]
    pub fn best_class(self, best_class: bool) -> Self {
        Self { suppression: self.suppression.best_class(best_class), ..self }
    }

    /// Whether classes suppress each other, which they do not by default. An anchor then has its best class only.
    #[must_use]
    pub fn class_agnostic(self, class_agnostic: bool) -> Self {
        Self { suppression: self.suppression.class_agnostic(class_agnostic), ..self }
    }

    /// Multi-class NMS of `[B, anchors, numbers]`, in which an anchor starts with its box and has its scores at `classes`.
    fn suppress(&self, rows: View, classes: Range<usize>) -> Result<Vec<Detection>> {
        owned::multiclass_nms(rows.narrow(2, 0..BOX), rows.narrow(2, classes), self.max_output, &self.suppression)
    }
}

/// Turns the raw head of a model such as YOLOv8 or YOLO11 into its detections. It runs only on the CPU.
///
/// `head` is `[B, 4 + classes, anchors]`, or the same without `B`. Its rows are centre x, centre y, width and height,
/// and then the scores of each class, with no row of objectness. Detections come image by image, and best first within
/// each. Their corners are in the pixels of the model's input. For those of the frame, and for other heads and tasks,
/// see [`yolo_frames`](crate::yolo_frames).
///
/// ```
/// use boxwood::{View, YoloOptions, yolo_detections};
///
/// let head = [
///     [50.0f32, 51.0, 200.0], // Three anchors, of which the first two see the same object.
///     [50.0, 50.0, 100.0],
///     [20.0, 20.0, 40.0],
///     [20.0, 20.0, 60.0],
///     [0.8, 0.9, 0.1], // Class 0.
///     [0.1, 0.3, 0.6], // Class 1.
/// ];
/// let found = yolo_detections(View::new(head.as_flattened(), &[1, 6, 3])?, &YoloOptions::default())?;
/// assert_eq!(found.len(), 2);
/// assert_eq!((found[0].corners, found[0].score, found[0].label), ([41.0, 40.0, 61.0, 60.0], 0.9, 0));
/// assert_eq!((found[1].label, found[1].index), (1, 2));
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn yolo_detections(head: View, options: &YoloOptions) -> Result<Vec<Detection>> {
    owned::expect_cpu("head", head)?;
    let batch = match *head.shape() {
        [rows, _] if rows >= BOX => head.insert_axis(0)?,
        [_, rows, _] if rows >= BOX => head,
        _ => return Err(head.layout().wrong_shape("head", "[B, 4 + classes, anchors] or [4 + classes, anchors]")),
    };
    let other_rows = batch.shape()[1] - BOX;
    if let Some(count) = options.class_count.filter(|count| !(1..=other_rows).contains(count)) {
        let expected = format!("from 1 to {other_rows}, for a head of shape {:?}", head.shape());
        return Err(Error::input("class_count", expected, count));
    }
    if let Some(layout) = options.layout.filter(|&layout| layout != YoloLayout::V8) {
        return Err(Error::input("layout", "\"v8\", or else a call of `yolo_frames`", format!("{:?}", layout.name())));
    }
    options.suppress(batch.swap_axes(1, 2), BOX..BOX + options.class_count.unwrap_or(other_rows))
}
