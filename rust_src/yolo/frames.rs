//! From a model's outputs to detections in the pixels of the frames that were letterboxed for it.

use super::head::Outputs;
use super::masks::masks;
use super::select::corners_around;
use super::{YoloOptions, YoloTask, plausible};
use crate::geometry::letterbox::window;
use crate::{Detection, Error, Result, RleMasks, Tensor, View, memory};

/// What [`yolo_frames`] has found in one frame, in its pixels. Every field lists the same objects, best first.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FrameDetections {
    /// Their corners are cut to the frame, except those around rotated boxes.
    pub detections: Vec<Detection>,
    /// For [`YoloTask::Segment`]. An object whose mask has no pixels is left out.
    pub masks: Option<RleMasks>,
    /// For [`YoloTask::Pose`]: `[objects, key points, 2 or 3]`, as x and y within the frame, and any confidence.
    pub keypoints: Option<Tensor<f32>>,
    /// For [`YoloTask::Obb`]: (cx, cy, w, h, degrees counter-clockwise on screen).
    pub rotated_boxes: Option<Vec<[f32; 5]>>,
}

/// Turns the outputs of a YOLO model into each frame's detections, and undoes [`letterbox`](crate::letterbox).
///
/// `outputs` holds the head, and for masks also the prototypes. `input_size` is the height and width of the model's
/// input, and `frame_sizes` has those of each frame, or one for all. The head's [layout](crate::YoloLayout) follows from its
/// shape. One that could be read in two ways, or that does not go with the `task` and the `input_size`, is refused. It
/// runs only on the CPU.
///
/// ```
/// use boxwood::{View, YoloOptions, YoloTask, yolo_frames};
///
/// // A frame of 64 x 128 fills the middle half of an input of 32 x 32, at which a model has 21 anchors.
/// let mut head = [[0.0f32; 21]; 5];
/// head.iter_mut().zip([16.0, 16.0, 8.0, 4.0, 0.9]).for_each(|(row, number)| row[7] = number);
/// let outputs = [View::new(head.as_flattened(), &[1, 5, 21])?];
/// let frames = yolo_frames(&outputs, [32, 32], &[[64, 128]], YoloTask::Detect, &YoloOptions::default())?;
/// assert_eq!(frames[0].detections[0].corners, [48.0, 24.0, 80.0, 40.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn yolo_frames(
    outputs: &[View],
    input_size: [usize; 2],
    frame_sizes: &[[usize; 2]],
    task: YoloTask,
    options: &YoloOptions,
) -> Result<Vec<FrameDetections>> {
    for (name, size) in frame_sizes.iter().map(|size| ("frame_sizes", size)).chain([("input_size", &input_size)]) {
        if !size.iter().all(|side| (1..=LONGEST_SIDE).contains(side))
            || size[0].saturating_mul(size[1]) > u32::MAX as usize
        {
            return Err(Error::input(
                name,
                "a height and a width from 1 to 2^20, and fewer than 2^32 pixels",
                format!("{size:?}"),
            ));
        }
    }
    let all = Outputs::read(outputs, input_size, task, options)?;
    let images = all.len();
    if ![1, images].contains(&frame_sizes.len()) {
        return Err(Error::input("frame_sizes", format!("one, or one for each of {images} images"), frame_sizes.len()));
    }
    memory::try_collect(all.enumerate().map(|(image, own)| {
        let mut found = if task == YoloTask::Obb { own.head.rotated(options) } else { own.head.upright(options) }?;
        plausible::check_size(&own.head, input_size)?;
        plausible::check(&own, &found, task, options)?;
        found.iter_mut().for_each(|each| each.image = image);
        in_frame(&own, found, [input_size, frame_sizes[image % frame_sizes.len()]], task)
    }))
}

/// That of [`RleMasks`]. float32 still tells such pixels apart.
const LONGEST_SIDE: usize = 1 << 20;

/// Moves what was `found` in an input of this `size` to the pixels of its `frame`, and adds what the `task` gives.
fn in_frame(
    Outputs { head, prototypes, keypoint_shape }: &Outputs,
    mut found: Vec<Detection>,
    [size, frame]: [[usize; 2]; 2],
    task: YoloTask,
) -> Result<FrameDetections> {
    let window @ [top, left, rows, columns] = window(frame, size);
    // Each has x and then y.
    let (origin, limits) = ([left as f32, top as f32], [frame[1] as f32, frame[0] as f32]);
    let scales = [columns as f64 / frame[1] as f64, rows as f64 / frame[0] as f64].map(|scale| scale as f32);
    let moved = |number: f32, axis: usize| (number - origin[axis]) / scales[axis];
    let inside = |number: f32, axis: usize| moved(number, axis).clamp(0.0, limits[axis]);

    let mut result = FrameDetections { detections: Vec::new(), masks: None, keypoints: None, rotated_boxes: None };
    for each in &mut found {
        each.corners = std::array::from_fn(|nth| inside(each.corners[nth], nth % 2));
    }
    if task == YoloTask::Obb {
        result.rotated_boxes = Some(memory::collect(found.iter_mut().map(|each| {
            let [x, y, width, height, degrees] = head.rotated_box(each);
            let rotated = [moved(x, 0), moved(y, 1), width / scales[0], height / scales[1], degrees];
            each.corners = corners_around(rotated);
            rotated
        }))?);
    }
    if let Some([count, numbers]) = *keypoint_shape {
        result.keypoints = Some(Tensor::written_by(&[found.len(), count, numbers], |target| {
            let target = target.into_slice::<f32>().expect("it is new");
            for (each, target) in found.iter().zip(target.chunks_exact_mut(count * numbers)) {
                for (nth, target) in target.iter_mut().enumerate() {
                    let (number, axis) = (head.number(each, head.first_extra + nth), nth % numbers);
                    *target = if axis < 2 { inside(number, axis) } else { number };
                }
            }
            Ok(())
        })?);
    }
    if let Some(prototypes) = *prototypes {
        let masks = masks(head, prototypes, &found, [size, frame], window)?;
        let mut kept = memory::collect(0..found.len())?;
        let areas = memory::collect(masks.areas())?;
        kept.retain(|&nth| areas[nth] > 0);
        (found, result.masks) = (memory::collect(kept.iter().map(|&nth| found[nth]))?, Some(masks.select(&kept)?));
    }
    Ok(FrameDetections { detections: found, ..result })
}
