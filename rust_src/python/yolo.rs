//! [`yolo_frames`] for `boxwood.numpy.yolo_detections`, which brings its arguments into plain forms first.

use pyo3::prelude::*;
use pyo3::types::PyList;

use super::operators::detached;
use super::runs::{Bytes, Runs, to_bytes, to_int64};
use super::tensor::Tensor;
use crate::declaration::arguments::Viewable;
use crate::{Error, FrameDetections, YoloOptions, memory};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct Settings {
    task: String,
    score_threshold: f64,
    iou_threshold: f64,
    max_output: usize,
    class_agnostic: bool,
    layout: Option<String>,
    class_count: Option<usize>,
    keypoint_shape: Option<[usize; 2]>,
}

/// The boxes, scores and labels, any masks, any key points with their shape, and any rotated boxes.
type Record<'py> = ([Bytes<'py>; 3], Option<Runs>, Option<(Bytes<'py>, Vec<usize>)>, Option<Bytes<'py>>);

#[pyfunction]
pub(super) fn yolo_frames<'py>(
    outputs: Bound<'py, PyList>,
    input_size: [usize; 2],
    frame_sizes: Vec<[usize; 2]>,
    settings: Settings,
) -> PyResult<Vec<Record<'py>>> {
    let mut options = YoloOptions::default()
        .score_threshold(settings.score_threshold)
        .iou_threshold(settings.iou_threshold)
        .max_output(settings.max_output)
        .class_agnostic(settings.class_agnostic);
    options.layout = settings.layout.map(|name| name.parse()).transpose()?;
    (options.class_count, options.keypoint_shape) = (settings.class_count, settings.keypoint_shape);
    let tensors = memory::try_collect(outputs.iter().map(|output| Tensor::borrow("outputs", &output)))?;
    let (views, task) = (memory::collect(tensors.iter().map(Tensor::view))?, settings.task.parse()?);
    let frames =
        detached(&outputs, || crate::yolo_frames(&views, input_size, &frame_sizes, task, &options).map_err(renamed))?;
    memory::try_collect(frames.into_iter().map(|frame| record(outputs.py(), frame)))
}

/// In Python, the sizes of the frames are `frame_size`.
fn renamed(error: Error) -> Error {
    match error {
        Error::Input { argument: "frame_sizes", expected, got } => Error::input("frame_size", expected, got),
        other => other,
    }
}

fn record(
    py: Python,
    FrameDetections { detections, masks, keypoints, rotated_boxes }: FrameDetections,
) -> PyResult<Record> {
    let boxes = to_bytes(py, &memory::collect(detections.iter().map(|each| each.corners))?)?;
    let scores = to_bytes(py, &memory::collect(detections.iter().map(|each| each.score))?)?;
    let labels = to_int64(py, detections.iter().map(|each| each.label))?;
    let keypoints = keypoints.map(|each| to_bytes(py, each.as_slice()).map(|bytes| (bytes, each.shape().to_vec())));
    let rotated_boxes = rotated_boxes.map(|boxes| to_bytes(py, &boxes));
    Ok(([boxes, scores, labels], masks.map(Runs), keypoints.transpose()?, rotated_boxes.transpose()?))
}
