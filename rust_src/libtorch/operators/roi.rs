//! The RoI operators.

use super::{float_dtype, float_or_float32};
use crate::Result;
use crate::binding::settings;
use crate::dtype::DType;
use crate::libtorch::kernel::operators;
use crate::libtorch::stack::Sizes;
use crate::libtorch::tensor::Tensor;

type OutputShape = fn(&[usize], &[usize], [usize; 2]) -> Result<[usize; 4]>;

fn allocate(output_shape: OutputShape, input: &Tensor, boxes: &Tensor, output_size: Sizes<2>) -> Result<Tensor> {
    let dtype = float_dtype("input", input)?;
    input.empty_like(output_shape(input.shape(), boxes.shape(), output_size.unsigned())?, dtype)
}

operators!(
    fn roi_align(
        input: Tensor,
        boxes: Tensor,
        output_size: Sizes<2>,
        spatial_scale: f64,
        sampling_ratio: i64,
        aligned: bool,
    ) -> Result<Tensor> {
        let options = settings::roi_align((spatial_scale, sampling_ratio, aligned));
        allocate(crate::roi_align_output_shape, &input, &boxes, output_size)?
            .filled(|output| crate::roi_align(input.view(), boxes.view(), &options, output))
    }

    fn roi_align_rotated(
        input: Tensor,
        boxes: Tensor,
        output_size: Sizes<2>,
        spatial_scale: f64,
        sampling_ratio: i64,
    ) -> Result<Tensor> {
        let options = settings::roi_align_rotated((spatial_scale, sampling_ratio));
        allocate(crate::roi_align_rotated_output_shape, &input, &boxes, output_size)?
            .filled(|output| crate::roi_align_rotated(input.view(), boxes.view(), &options, output))
    }

    fn ps_roi_align(
        input: Tensor,
        boxes: Tensor,
        output_size: Sizes<2>,
        spatial_scale: f64,
        sampling_ratio: i64,
    ) -> Result<Tensor> {
        let options = settings::ps_roi_align((spatial_scale, sampling_ratio));
        allocate(crate::ps_roi_align_output_shape, &input, &boxes, output_size)?
            .filled(|output| crate::ps_roi_align(input.view(), boxes.view(), &options, output))
    }

    fn ps_roi_pool(input: Tensor, boxes: Tensor, output_size: Sizes<2>, spatial_scale: f64) -> Result<Tensor> {
        let options = settings::roi_pool((spatial_scale,));
        allocate(crate::ps_roi_pool_output_shape, &input, &boxes, output_size)?
            .filled(|output| crate::ps_roi_pool(input.view(), boxes.view(), &options, output))
    }

    fn roi_pool(input: Tensor, boxes: Tensor, output_size: Sizes<2>, spatial_scale: f64) -> Result<Tensor> {
        let options = settings::roi_pool((spatial_scale,));
        allocate(crate::roi_pool_output_shape, &input, &boxes, output_size)?
            .filled(|output| crate::roi_pool(input.view(), boxes.view(), &options, output, None))
    }

    fn roi_pool_with_argmax(
        input: Tensor,
        boxes: Tensor,
        output_size: Sizes<2>,
        spatial_scale: f64,
    ) -> Result<[Tensor; 2]> {
        let options = settings::roi_pool((spatial_scale,));
        let mut output = allocate(crate::roi_pool_output_shape, &input, &boxes, output_size)?;
        let mut argmax = input.empty_like(output.layout.padded_shape(), DType::I32)?;
        crate::roi_pool(input.view(), boxes.view(), &options, output.view_mut()?, Some(argmax.view_mut()?))?;
        Ok([output, argmax])
    }

    fn multi_scale_roi_align(
        features: Vec<Tensor>,
        boxes: Tensor,
        output_size: Sizes<2>,
        spatial_scales: Vec<f64>,
        sampling_ratio: i64,
        aligned: bool,
        canonical_scale: f64,
        canonical_level: i64,
    ) -> Result<Tensor> {
        let options = settings::multi_scale_roi_align((
            spatial_scales,
            sampling_ratio,
            aligned,
            canonical_scale,
            canonical_level,
        ));
        let (shapes, maps): (Vec<_>, Vec<_>) = features.iter().map(|map| (map.shape(), map.view())).unzip();
        // This refuses an empty list.
        let shape =
            crate::multi_scale_roi_align_output_shape(&shapes, boxes.shape(), output_size.unsigned(), &options)?;
        let output = features[0].empty_like(shape, float_dtype("features", &features[0])?)?;
        output.filled(|output| crate::multi_scale_roi_align(&maps, boxes.view(), &options, output))
    }

    fn crop_boxes(
        images: Tensor,
        boxes: Tensor,
        output_size: Sizes<2>,
        sampling_ratio: i64,
        mean: Vec<f64>,
        std: Vec<f64>,
    ) -> Result<Tensor> {
        let options = settings::crop_boxes((sampling_ratio, &mean, &std));
        let shape = crate::crop_boxes_output_shape(images.shape(), boxes.shape(), output_size.unsigned())?;
        let output = Tensor::empty(&shape, float_or_float32(&images), images.device)?;
        output.filled(|output| crate::crop_boxes(images.view(), boxes.view(), &options, output))
    }
);
