//! Multi-class NMS whose result is a list.

use super::expect_cpu;
use crate::ops::nms::declaration;
use crate::{MulticlassNmsOptions, Result, View, ViewMut, memory};

/// An object that [`yolo_frames`](crate::yolo_frames), [`yolo_detections`](crate::yolo_detections) or
/// [`owned::multiclass_nms`](multiclass_nms) has found.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Detection {
    /// The box as (x1, y1, x2, y2), whatever the format of the input. It is in the input's units, or from
    /// `yolo_frames` in the pixels of the frame.
    pub corners: [f32; 4],
    /// The score of the class.
    pub score: f32,
    /// The index of the class.
    pub label: usize,
    /// The index of the image in the batch.
    pub image: usize,
    /// The index of the box, or anchor, in that image. It finds whatever else the model says of this object.
    pub index: usize,
}

/// [`multiclass_nms`](crate::multiclass_nms), which returns at most `max_output` detections of each image. They come
/// image by image, and best first within each.
///
/// ```
/// use boxwood::{MulticlassNmsOptions, View, owned};
///
/// let boxes = View::new(&[0.0f32, 0.0, 10.0, 10.0, 1.0, 1.0, 11.0, 11.0], &[1, 2, 4])?;
/// let scores = View::new(&[0.6f32, 0.9], &[1, 2, 1])?;
/// let found = owned::multiclass_nms(boxes, scores, 100, &MulticlassNmsOptions::new(0.5))?;
/// assert_eq!((found.len(), found[0].corners, found[0].score), (1, [1.0, 1.0, 11.0, 11.0], 0.9));
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn multiclass_nms(
    boxes: View,
    scores: View,
    max_output: usize,
    options: &MulticlassNmsOptions,
) -> Result<Vec<Detection>> {
    expect_cpu("boxes", boxes)?;
    // `usize::MAX` stands for no limit, and must not be allocated.
    let candidates = memory::product(scores.shape().get(1..).unwrap_or_default());
    let job = declaration::multiclass(boxes, scores, max_output.min(candidates), *options)?;
    let [images, most] = [0, 1].map(|axis| job.outputs[0].shape()[axis]);
    let zeros = memory::zeroed::<i64>;
    let (mut indices, mut labels, mut counts) = (zeros(images * most)?, zeros(images * most)?, zeros(images)?);
    let results = [&mut indices, &mut labels, &mut counts].into_iter().zip(&job.outputs);
    (job.fill)(memory::try_collect(results.map(|(zeros, output)| ViewMut::new(zeros, output.shape())))?, true)?;

    let mut found = memory::with_capacity(counts.iter().sum::<i64>() as usize)?;
    for (image, &count) in counts.iter().enumerate() {
        for at in image * most..image * most + count as usize {
            let (index, label) = (indices[at] as usize, labels[at] as usize);
            let numbers = std::array::from_fn(|nth| match boxes.shape().len() {
                3 => boxes.element([image, index, nth]),
                _ => boxes.element([image, index, label, nth]),
            });
            let corners = options.format.corners(numbers).map(|corner| corner as f32);
            found.push(Detection { corners, score: scores.element([image, index, label]) as f32, label, image, index });
        }
    }
    Ok(found)
}
