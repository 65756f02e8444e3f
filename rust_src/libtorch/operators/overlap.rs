//! The overlap of boxes.

use super::float_or_float32;
use crate::Result;
use crate::binding::settings;
use crate::dtype::DType;
use crate::libtorch::kernel::operators;
use crate::libtorch::tensor::Tensor;

/// A table of overlaps, in the dtype that torch would promote the two to.
fn allocate(shape: &[usize], boxes1: &Tensor, boxes2: &Tensor) -> Result<Tensor> {
    let dtype = match (float_or_float32(boxes1), float_or_float32(boxes2)) {
        (first, second) if first == second => first,
        (DType::F64, _) | (_, DType::F64) => DType::F64,
        _ => DType::F32,
    };
    Tensor::empty(shape, dtype, boxes1.device)
}

operators!(
    fn box_iou(boxes1: Tensor, boxes2: Tensor, fmt: String, aligned: bool, metric: String) -> Result<Tensor> {
        let options = settings::box_iou((fmt, aligned, metric))?;
        let shape = crate::box_iou_output_shape(boxes1.shape(), boxes2.shape(), &options)?;
        allocate(&shape, &boxes1, &boxes2)?
            .filled(|output| crate::box_iou(boxes1.view(), boxes2.view(), &options, output))
    }

    fn box_iou_rotated(
        boxes1: Tensor,
        boxes2: Tensor,
        aligned: bool,
        #[default("'iou'")] metric: String,
    ) -> Result<Tensor> {
        let options = settings::box_iou_rotated((aligned, metric))?;
        let shape = crate::box_iou_rotated_output_shape(boxes1.shape(), boxes2.shape(), &options)?;
        allocate(&shape, &boxes1, &boxes2)?
            .filled(|output| crate::box_iou_rotated(boxes1.view(), boxes2.view(), &options, output))
    }
);
