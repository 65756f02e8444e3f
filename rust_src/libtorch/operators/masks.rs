//! The operators on masks.

use super::{float_dtype, kept_vector};
use crate::Result;
use crate::binding::kept::Kept;
use crate::binding::settings;
use crate::dtype::DType;
use crate::libtorch::kernel::operators;
use crate::libtorch::stack::{Selection, Sizes};
use crate::libtorch::tensor::Tensor;
use crate::ops::masks::bits;

operators!(
    fn masks_to_boxes(
        masks: Tensor,
        #[default("None")] threshold: Option<f64>,
        #[default("False")] strict: bool,
    ) -> Result<Tensor> {
        let shape = crate::masks_to_boxes_output_shape(masks.shape())?;
        let output = Tensor::empty(&shape, DType::F32, masks.device)?;
        output.filled(|output| bits::boxes::run(masks.view(), settings::inside((threshold, strict)), output))
    }

    fn mask_iou(
        masks1: Tensor,
        masks2: Tensor,
        metric: String,
        #[default("None")] threshold: Option<f64>,
        #[default("False")] strict: bool,
    ) -> Result<Tensor> {
        let options = settings::mask_iou((metric, threshold, strict))?;
        let shape = crate::mask_iou_output_shape(masks1.shape(), masks2.shape())?;
        let output = Tensor::empty(&shape, DType::F32, masks1.device)?;
        output.filled(|output| crate::mask_iou(masks1.view(), masks2.view(), &options, output))
    }

    fn mask_nms(
        masks: Tensor,
        scores: Tensor,
        idxs: Option<Tensor>,
        iou_threshold: f64,
        metric: String,
        #[default("None")] threshold: Option<f64>,
        #[default("False")] strict: bool,
    ) -> Result<Selection<Tensor>> {
        let (options, device) = (settings::mask_nms((iou_threshold, metric, threshold, strict))?, masks.device);
        let (masks, scores, idxs) = (masks.view(), scores.view(), idxs.as_ref().map(Tensor::view));
        kept_vector(&Kept::of_masks(masks, scores, idxs, &options)?, device)
    }

    fn paste_masks(
        masks: Tensor,
        boxes: Tensor,
        clip: Option<Tensor>,
        image_size: Sizes<2>,
        threshold: Option<f64>,
        padding: String,
    ) -> Result<Tensor> {
        let dtype = if threshold.is_some() { DType::Bool } else { float_dtype("masks", &masks)? };
        let options = settings::paste_masks((threshold, padding))?;
        let clip_shape = clip.as_ref().map(Tensor::shape);
        let shape = crate::paste_masks_output_shape(masks.shape(), boxes.shape(), clip_shape, image_size.unsigned())?;
        let (output, clip) = (Tensor::empty(&shape, dtype, masks.device)?, clip.as_ref().map(Tensor::view));
        output.filled(|output| crate::paste_masks(masks.view(), boxes.view(), clip, &options, output))
    }
);
