//! From the bytes of a detector's head to its detections.

use boxwood::{Detections, MulticlassNmsOptions, View, ViewMut, multiclass_nms};
use serde::{Deserialize, Serialize};

const MOST_DETECTIONS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    classes: u16,
    iou_threshold: Option<f64>,
    score_threshold: Option<f64>,
    max_output: Option<usize>,
}

#[derive(Serialize)]
pub struct Detection {
    corners: [f32; 4],
    score: f32,
    label: usize,
}

pub enum Failure {
    BadInput(String),
    Unavailable(String),
}

impl From<boxwood::Error> for Failure {
    fn from(error: boxwood::Error) -> Self {
        match error {
            boxwood::Error::Input { .. } => Self::BadInput(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// `body` is `[4 + classes, N]` in little-endian float32: rows of x1, y1, x2 and y2, then a row of scores for each class.
pub fn detect(body: &[u8], settings: &Settings) -> Result<Vec<Detection>, Failure> {
    let (classes, most) = (usize::from(settings.classes), settings.max_output.unwrap_or(300));
    let box_bytes = (4 + classes) * size_of::<f32>();
    if !body.len().is_multiple_of(box_bytes) {
        let cause = format!("body: expected a multiple of {box_bytes} bytes for {classes} classes, got {}", body.len());
        return Err(Failure::BadInput(cause));
    }
    if most > MOST_DETECTIONS {
        return Err(Failure::BadInput(format!("max_output: expected at most {MOST_DETECTIONS}, got {most}")));
    }
    let head: Vec<f32> = body.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    // boxwood would take these, but JSON could not carry them back.
    if let Some(at) = head.iter().position(|number| !number.is_finite()) {
        return Err(Failure::BadInput(format!("body: expected finite numbers, got {} at index {at}", head[at])));
    }

    let count = body.len() / box_bytes;
    let boxes = View::with_strides(&head, &[1, count, 4], &[0, 1, count])?;
    let scores = View::with_strides(&head[4 * count..], &[1, count, classes], &[0, 1, count])?;
    let options = MulticlassNmsOptions::new(settings.iou_threshold.unwrap_or(0.5))
        .score_threshold(settings.score_threshold.unwrap_or(0.25));
    let (mut indices, mut labels, mut kept) = (vec![0i64; most], vec![0i64; most], [0i64]);
    let output = Detections {
        indices: ViewMut::new(&mut indices, &[1, most])?,
        labels: ViewMut::new(&mut labels, &[1, most])?,
        counts: ViewMut::new(&mut kept, &[1])?,
    };
    multiclass_nms(boxes, scores, &options, output)?;

    let detection = |(&index, &label): (&i64, &i64)| {
        let row = |row: usize| head[row * count + index as usize];
        Detection { corners: std::array::from_fn(row), score: row(4 + label as usize), label: label as usize }
    };
    Ok(indices.iter().zip(&labels).take(kept[0] as usize).map(detection).collect())
}
