//! Launches crops, once for every four channels.
#![allow(unsafe_code)]

use super::cpu::Normalisation;
use super::image::CHANNELS;
use crate::cuda::Gpu;
use crate::cuda::generated::crop_boxes::{self as generated, RotatedCropParams, UprightCropParams};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, check_counts, for_access, module};
use crate::ops::roi::plan::Plan;
use crate::ops::roi::regions::Region;
use crate::ops::roi::{cuda as upright, cuda_rotated};
use crate::{Result, View, ViewMut};

static MODULE: Module = module!("crop_boxes");

/// `maps` is `[N, C, H, W]`.
pub(super) fn forward<R: Region>(
    gpu: &Gpu,
    plan: &Plan,
    maps: View,
    boxes: View,
    normalisation: &Normalisation,
    mut output: ViewMut,
) -> Result<()> {
    check_counts("images", maps.layout())?;
    let (context, channels) = (Context::enter(gpu)?, maps.shape()[1]);
    let kernel = |name| match maps.dtype() {
        dtype if dtype.is_float() => for_access(name, [dtype]),
        integer => format!("{name}_{}", integer.name()),
    };
    for first in (0..channels).step_by(CHANNELS) {
        let own = first..channels.min(first + CHANNELS);
        let (source, target) = (normalisation.source(maps, 1, own.clone()), output.reborrow().narrow(1, own));
        let map = if normalisation.reverses_channels { with_channels_reversed(source) } else { source.into() };
        let [mean, factor] = normalisation.of(first);
        let normalisation = generated::Normalisation { mean, factor };
        if R::IS_UPRIGHT {
            let (mut pooling, blocks) = upright::forward_params(plan, &[source], boxes, target, None)?;
            pooling.levels[0].map = map;
            // SAFETY: the plan was made for these views, `map` has the elements of `source`, and boxes are clipped to it.
            unsafe {
                context.launch(
                    &MODULE,
                    &kernel("crop_upright"),
                    blocks,
                    BLOCK,
                    &UprightCropParams { pooling, normalisation },
                )
            }?;
        } else {
            let (mut pooling, blocks) = cuda_rotated::forward_params(plan, source, boxes, target)?;
            pooling.map = map;
            // SAFETY: as above.
            unsafe {
                context.launch(
                    &MODULE,
                    &kernel("crop_rotated"),
                    blocks,
                    BLOCK,
                    &RotatedCropParams { pooling, normalisation },
                )
            }?;
        }
    }
    Ok(())
}

/// Starts at the last channel, with a negative stride.
fn with_channels_reversed(maps: View) -> Tensor {
    let mut tensor = Tensor::from(maps).with_quads_if(false);
    tensor.data = maps.select(1, maps.shape()[1] - 1).as_ptr() as u64;
    tensor.strides[1] = tensor.strides[1].wrapping_neg();
    tensor
}
