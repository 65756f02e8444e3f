//! From the bytes of a detector's head to its detections.

use axum::http::StatusCode;
use boxwood::{Error, View, YoloOptions, yolo_detections};
use serde::{Deserialize, Serialize};

use crate::{Refusal, refusal};

const MOST_DETECTIONS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    classes: u16,
    fmt: Option<String>,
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

fn bad(cause: impl ToString) -> Refusal {
    refusal(StatusCode::BAD_REQUEST, cause)
}

fn failed(error: Error) -> Refusal {
    if matches!(error, Error::Input { .. }) { bad(error) } else { refusal(StatusCode::SERVICE_UNAVAILABLE, error) }
}

/// `body` is `[4 + classes, N]` in little-endian float32: four rows of boxes, then a row of scores for each class.
pub fn detect(body: &[u8], settings: &Settings) -> Result<Vec<Detection>, Refusal> {
    let (classes, most) = (usize::from(settings.classes), settings.max_output.unwrap_or(300));
    let box_bytes = (4 + classes) * size_of::<f32>();
    if !body.len().is_multiple_of(box_bytes) {
        let cause = format!("body: expected a multiple of {box_bytes} bytes for {classes} classes, got {}", body.len());
        return Err(bad(cause));
    }
    if most > MOST_DETECTIONS {
        return Err(bad(format!("max_output: expected at most {MOST_DETECTIONS}, got {most}")));
    }
    let head: Vec<f32> = body.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    // boxwood would take these, but JSON could not carry them back.
    if let Some(at) = head.iter().position(|number| !number.is_finite()) {
        return Err(bad(format!("body: expected finite numbers, got {} at index {at}", head[at])));
    }

    let options = YoloOptions::default()
        .format(settings.fmt.as_deref().unwrap_or("xyxy").parse().map_err(failed)?)
        .iou_threshold(settings.iou_threshold.unwrap_or(0.5))
        .score_threshold(settings.score_threshold.unwrap_or(0.25))
        .max_output(most)
        .best_class(false);
    let head = View::new(&head, &[4 + classes, body.len() / box_bytes]).map_err(failed)?;
    let found = yolo_detections(head, &options).map_err(failed)?;
    if found.iter().flat_map(|object| object.corners).any(f32::is_infinite) {
        return Err(bad("body: expected boxes with finite corners, got one that overflows"));
    }
    Ok(found.iter().map(|each| Detection { corners: each.corners, score: each.score, label: each.label }).collect())
}
