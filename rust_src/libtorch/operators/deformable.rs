//! Deformable convolution and attention.

use super::float_dtype;
use crate::binding::settings;
use crate::libtorch::kernel::operators;
use crate::libtorch::stack::Sizes;
use crate::libtorch::tensor::Tensor;
use crate::ops::deform_conv2d::shape;
use crate::{DeformConv2dInputs, MsDeformAttnInputs, Result};

operators!(
    fn deform_conv2d(
        input: Tensor,
        offset: Tensor,
        weight: Tensor,
        bias: Option<Tensor>,
        mask: Option<Tensor>,
        stride: Sizes<2>,
        padding: Sizes<4, 0>,
        dilation: Sizes<2>,
    ) -> Result<Tensor> {
        let (dtype, options) =
            (float_dtype("input", &input)?, settings::deform_conv2d((stride.0, padding.0, dilation.0)));
        let shape = shape::of_output(&input.layout, &weight.layout, &options)?;
        // Before allocating, since a wrong padding may ask for a vast result.
        shape::check_others(&input.layout, &weight.layout, shape, &offset.layout, None, None)?;
        let inputs = DeformConv2dInputs {
            input: input.view(),
            offset: offset.view(),
            weight: weight.view(),
            bias: bias.as_ref().map(Tensor::view),
            mask: mask.as_ref().map(Tensor::view),
        };
        input.empty_like(shape, dtype)?.filled(|output| crate::deform_conv2d(inputs, &options, output))
    }

    fn ms_deform_attn(
        value: Tensor,
        spatial_shapes: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        points_per_level: Option<Vec<i64>>,
    ) -> Result<Tensor> {
        let (dtype, options) = (float_dtype("value", &value)?, settings::ms_deform_attn((points_per_level,))?);
        let (levels, locations, weights) = (spatial_shapes.view(), sampling_locations.view(), attention_weights.view());
        let shape = crate::ms_deform_attn_output_shape(
            value.shape(),
            levels.shape(),
            locations.shape(),
            weights.shape(),
            &options,
        )?;
        let inputs = MsDeformAttnInputs {
            value: value.view(),
            spatial_shapes: levels,
            sampling_locations: locations,
            attention_weights: weights,
        };
        Tensor::empty(&shape, dtype, value.device)?.filled(|output| crate::ms_deform_attn(inputs, &options, output))
    }
);
