//! From the raw head of a YOLO model to its detections.

use crate::{BoxFormat, Detection, Error, MulticlassNmsOptions, NmsOptions, Result, View, owned};

/// The rows of a head that hold its boxes.
const BOX_ROWS: usize = 4;

/// The settings of [`yolo_detections`]. The defaults are those with which Ultralytics predicts.
#[derive(Debug, Clone, Copy, PartialEq, derive_setters::Setters)]
#[non_exhaustive]
pub struct YoloOptions {
    #[setters(skip)]
    suppression: MulticlassNmsOptions,
    /// The most detections that an image gives. The default is 300.
    max_output: usize,
    /// How many rows after the boxes are scores. By default all are, so a head that goes on with mask coefficients or
    /// keypoints needs this.
    #[setters(strip_option)]
    class_count: Option<usize>,
}

impl Default for YoloOptions {
    fn default() -> Self {
        let suppression =
            MulticlassNmsOptions::new(0.7).score_threshold(0.25).format(BoxFormat::Cxcywh).best_class(true);
        Self { suppression, max_output: 300, class_count: None }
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

    /// How the first four rows are read. The default is [`BoxFormat::Cxcywh`].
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
}

/// Turns the raw head of a model such as YOLOv8 or YOLO11 into its detections. It runs only on the CPU.
///
/// `head` is `[B, 4 + classes, anchors]`, or the same without `B`. Its rows are centre x, centre y, width and height,
/// and then the scores of each class, with no row of objectness. Detections come image by image, and best first within
/// each. Their corners are in the pixels of the model's input.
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
        [rows, _] if rows >= BOX_ROWS => head.insert_axis(0)?,
        [_, rows, _] if rows >= BOX_ROWS => head,
        _ => return Err(head.layout().wrong_shape("head", "[B, 4 + classes, anchors] or [4 + classes, anchors]")),
    };
    let other_rows = batch.shape()[1] - BOX_ROWS;
    if let Some(count) = options.class_count.filter(|count| !(1..=other_rows).contains(count)) {
        let expected = format!("from 1 to {other_rows}, for a head of shape {:?}", head.shape());
        return Err(Error::input("class_count", expected, count));
    }
    let (anchors, classes) = (batch.transpose(1, 2)?, options.class_count.unwrap_or(other_rows));
    let (boxes, scores) = (anchors.slice_axis(2, ..BOX_ROWS)?, anchors.slice_axis(2, BOX_ROWS..BOX_ROWS + classes)?);
    owned::multiclass_nms(boxes, scores, options.max_output, &options.suppression)
}
