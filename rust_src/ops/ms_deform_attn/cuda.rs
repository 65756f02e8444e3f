//! Launches deformable attention. `cuda/ms_deform_attn.cu` describes the layouts.
#![allow(unsafe_code)]

use super::{MsDeformAttnGradients, MsDeformAttnInputs, Plan};
use crate::cuda::Gpu;
use crate::cuda::generated::ms_deform_attn::{AttentionParams, BLOCK_QUERIES, MOST_LEVELS, Points};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, check_counts, dtype_code, for_access, module, product};
use crate::cuda::sums::{Bound, Sums};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut};

static MODULE: Module = module!("ms_deform_attn");

/// Puts channels on axis 1, where [`Tensor`] looks for quads.
const CHANNELS_SECOND: [usize; 4] = [0, 3, 1, 2];

impl Points {
    fn new(data: *const u8, layout: &Layout, are_flat: bool) -> Self {
        let stride = |axis: usize| layout.strides().get(axis).map_or(0, |&stride| stride as u64);
        let point_axis = if are_flat { 3 } else { 4 };
        let strides = [0, 1, 2, point_axis].map(stride);
        Self {
            tensor: Tensor { data: data as u64, dtype: dtype_code(layout.dtype), strides, has_quads: 0 },
            level_stride: if are_flat { 0 } else { stride(3) },
            y_stride: stride(point_axis + 1),
        }
    }
}

impl AttentionParams {
    fn new(plan: &Plan, inputs: &MsDeformAttnInputs, result: Tensor) -> Result<Self> {
        let levels = plan.level_points.len();
        if levels > MOST_LEVELS {
            return Err(Error::input("spatial_shapes", format!("at most {MOST_LEVELS} levels on a GPU"), levels));
        }
        for (name, view) in inputs.floats() {
            check_counts(name, view.layout())?;
        }
        if plan.points > i32::MAX as usize {
            return Err(Error::input("sampling_locations", "fewer than 2^31 points a query on a GPU", plan.points));
        }
        let are_flat = inputs.attention_weights.shape().len() == 4;
        let points = |view: View| Points::new(view.as_ptr(), view.layout(), are_flat);
        Ok(Self {
            value: inputs.value.permute(CHANNELS_SECOND).into(),
            result,
            locations: points(inputs.sampling_locations),
            weights: points(inputs.attention_weights),
            pixels: plan.pixels as u64,
            heads: plan.heads as u64,
            channels: plan.channels as u64,
            queries: plan.queries as u64,
            points: plan.points as u64,
            level_count: levels as u64,
            points_are_flat: are_flat.into(),
            level_points: std::array::from_fn(|nth| plan.level_points.get(nth).map_or(0, |&count| count as u64)),
            device_shapes: if plan.shapes.is_empty() { inputs.spatial_shapes.into() } else { Tensor::default() },
            shapes: std::array::from_fn(|nth| {
                plan.shapes.get(nth).map_or([0; 2], |shape| shape.map(|side| side as u64))
            }),
            ..Self::default()
        })
    }

    /// What the kernels read the value and the result as. Float64 stands for any dtypes and any strides.
    fn storage(&self, plan: &Plan, result: DType) -> DType {
        let pixel_bytes = self.value.strides[2].saturating_mul(result.size() as u64);
        let is_usual = plan.storage == result && self.value.has_quads != 0 && u32::try_from(pixel_bytes).is_ok();
        if is_usual { result } else { DType::F64 }
    }
}

/// Launches the variant of `kernel` for `storage`.
///
/// # Safety
/// `params` must have the tensors that `kernel` uses, in the shapes that `plan` was made for, and `storage` is theirs.
unsafe fn launch(context: &Context, kernel: &str, storage: DType, plan: &Plan, params: &AttentionParams) -> Result<()> {
    let blocks = product([plan.images, plan.queries.div_ceil(BLOCK_QUERIES), plan.heads]);
    // SAFETY: the caller's promise. The kernel checks levels that only the device has seen against the pixels.
    unsafe { context.launch(&MODULE, &for_access(kernel, [storage]), blocks, BLOCK, params) }
}

pub(super) fn forward(gpu: &Gpu, plan: &Plan, inputs: &MsDeformAttnInputs, output: ViewMut) -> Result<()> {
    let dtype = output.dtype();
    let params = AttentionParams::new(plan, inputs, output.permute(CHANNELS_SECOND).into())?;
    // SAFETY: the plan was made for these views.
    unsafe { launch(&Context::enter(gpu)?, "attention", params.storage(plan, dtype), plan, &params) }
}

pub(super) fn backward(
    gpu: &Gpu,
    plan: &Plan,
    inputs: &MsDeformAttnInputs,
    grad_output: View,
    gradients: MsDeformAttnGradients,
) -> Result<()> {
    let MsDeformAttnGradients { value, sampling_locations, attention_weights } = gradients;
    let (context, mut params) =
        (Context::enter(gpu)?, AttentionParams::new(plan, inputs, grad_output.permute(CHANNELS_SECOND).into())?);
    let points = |mut view: ViewMut| Points::new(view.as_mut_ptr(), view.layout(), params.points_are_flat != 0);
    [params.grad_locations, params.grad_weights] =
        [sampling_locations, attention_weights].map(|gradient| gradient.map(points).unwrap_or_default());
    let storage = params.storage(plan, grad_output.dtype());
    let sum_dtype = if storage == DType::F64 { DType::F64 } else { DType::F32 };
    let factors = [grad_output, inputs.attention_weights];
    let bound = Bound { terms: product([plan.queries, plan.points]), products: 1, factors: &factors };
    let sums = value.map(|value| Sums::new(&context, value.permute(CHANNELS_SECOND), sum_dtype, bound)).transpose()?;
    params.sums = sums.as_ref().map(Sums::params).unwrap_or_default();
    // SAFETY: the plan was made for these views, each gradient has the shape of its input, and the sums have the type
    // that the kernel works in.
    unsafe { launch(&context, "attention_backward", storage, plan, &params) }?;
    sums.map_or(Ok(()), |sums| sums.finish(&context))
}
