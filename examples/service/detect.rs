//! From the bytes of an image to its detections.

use std::io::Cursor;

use axum::http::StatusCode;
use boxwood::{FrameDetections, LetterboxOptions, View, owned, yolo_frames};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use serde::{Deserialize, Serialize};

use crate::model::{Fault, Model};
use crate::{Refusal, refusal};

/// A small file can hold a huge image, so this is checked in its header.
pub const MOST_PIXELS: u64 = 64_000_000;
const LONGEST_SIDE: u32 = 65_535;
const MOST_DETECTIONS: usize = 1_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    iou_threshold: Option<f64>,
    score_threshold: Option<f64>,
    max_output: Option<usize>,
}

#[derive(Serialize)]
pub struct Detection {
    corners: [f32; 4],
    score: f32,
    label: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask: Option<Mask>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keypoints: Option<Vec<Vec<f32>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rotated_box: Option<[f32; 5]>,
}

/// As COCO stores one.
#[derive(Serialize)]
struct Mask {
    size: [usize; 2],
    counts: String,
}

fn bad(cause: impl ToString) -> Refusal {
    refusal(StatusCode::BAD_REQUEST, cause)
}

pub fn detect(model: &Model, body: &[u8], settings: &Settings) -> Result<Vec<Detection>, Refusal> {
    for (name, value) in [("iou_threshold", settings.iou_threshold), ("score_threshold", settings.score_threshold)] {
        if let Some(value) = value.filter(|value| !(0.0..=1.0).contains(value)) {
            return Err(bad(format!("{name}: expected a number from 0 to 1, got {value}")));
        }
    }
    if let Some(most) = settings.max_output.filter(|&most| most > MOST_DETECTIONS) {
        return Err(bad(format!("max_output: expected at most {MOST_DETECTIONS}, got {most}")));
    }
    // The request is good by now, so any other fault is the service's.
    find(model, &decode(body)?, settings).map_err(|fault| refusal(StatusCode::INTERNAL_SERVER_ERROR, fault))
}

/// The image is turned as its EXIF tag says, which is how a viewer shows it.
fn decode(body: &[u8]) -> Result<RgbImage, Refusal> {
    let broken = |error| match error {
        image::ImageError::Limits(_) => {
            refusal(StatusCode::PAYLOAD_TOO_LARGE, "body: the image is too large to decode")
        }
        _ => bad(format!("body: expected a whole JPEG or PNG image. {error}")),
    };
    let reader = ImageReader::new(Cursor::new(body)).with_guessed_format().map_err(bad)?;
    let mut decoder = reader.into_decoder().map_err(broken)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MOST_PIXELS || width.max(height) > LONGEST_SIDE {
        let cause =
            format!("body: expected at most {MOST_PIXELS} pixels and sides of {LONGEST_SIDE}, got {width} x {height}");
        return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    if is_cut_off_jpeg(body) {
        return Err(bad("body: expected a whole JPEG or PNG image, got a JPEG that ends early"));
    }
    let orientation = decoder.orientation().map_err(broken)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(broken)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// The decoder would make up the missing pixels.
fn is_cut_off_jpeg(body: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let Some(mut rest) = body.strip_prefix(&[0xff, 0xd8]) else { return false };
    // Headers are skipped by their lengths, since one may hold a whole thumbnail.
    while let &[0xff, marker, high, low, ..] = rest {
        rest = match marker {
            START_OF_SCAN => break,
            0xff => &rest[1..],
            _ => rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default(),
        };
    }
    !rest.windows(2).any(|bytes| bytes == END_OF_IMAGE)
}

pub fn find(model: &Model, image: &RgbImage, settings: &Settings) -> Result<Vec<Detection>, Fault> {
    let size = [image.height() as usize, image.width() as usize];
    let frame = View::new(image.as_raw(), &[size[0], size[1], 3])?;
    let input = owned::letterbox(&[frame], model.input_size, &LetterboxOptions::default())?;
    let outputs = (model.network)(&input)?;
    let outputs = outputs.iter().map(|(shape, elements)| View::new(elements, shape)).collect::<Result<Vec<_>, _>>()?;

    let options = settings.iou_threshold.map_or(model.options, |threshold| model.options.iou_threshold(threshold));
    let options = settings.score_threshold.map_or(options, |threshold| options.score_threshold(threshold));
    let options = settings.max_output.map_or(options, |most| options.max_output(most));
    let mut frames = yolo_frames(&outputs, model.input_size, &[size], model.task, &options)?;
    let FrameDetections { detections, masks, keypoints, rotated_boxes, .. } =
        frames.pop().ok_or("the model gave no image")?;

    let mut counts = masks.map(|masks| masks.to_coco()).transpose()?.into_iter().flatten();
    let points = |nth: usize| {
        let (all, &[_, count, numbers]) = (keypoints.as_ref()?, keypoints.as_ref()?.shape()) else { return None };
        Some(all.as_slice().chunks(numbers).skip(nth * count).take(count).map(<[f32]>::to_vec).collect())
    };
    let described = detections.iter().enumerate().map(|(nth, each)| Detection {
        corners: each.corners,
        score: each.score,
        label: each.label,
        mask: counts.next().map(|counts| Mask { size, counts }),
        keypoints: points(nth),
        rotated_box: rotated_boxes.as_ref().map(|boxes| boxes[nth]),
    });
    Ok(described.collect())
}
