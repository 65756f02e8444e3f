//! Launches the overlap of upright boxes, which have a format, and of rotated ones, which have none.
#![allow(unsafe_code)]

use super::Plan;
use crate::cuda::generated::box_iou::{DOUBLE_UPRIGHT_BYTES, FLOAT_UPRIGHT_BYTES};
use crate::cuda::generated::box_iou_rotated::{BOUNDED_BOX_BYTES, ROTATED_ROWS_PER_THREAD};
use crate::cuda::generated::{IouParams, ROWS_PER_THREAD, TEAM};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, format_code, metric_code, module, product};
use crate::cuda::{Buffer, Gpu};
use crate::dtype::DType;
use crate::{BoxFormat, OverlapMetric, Result, View, ViewMut};

static UPRIGHT: Module = module!("box_iou");
static ROTATED: Module = module!("box_iou_rotated");

/// The names of the kernels that prepare one kind of box, and of those for the two passes.
type Kernels = [&'static str; 3];
const FLOAT: Kernels = ["upright_prepare_f32", "upright_forward_f32", "upright_backward_f32"];
const FLOAT_IOU: Kernels = [FLOAT[0], "upright_forward_iou", FLOAT[2]];
const DOUBLE: Kernels = ["upright_prepare_f64", "upright_forward_f64", "upright_backward_f64"];
const POLYGONS: Kernels = ["iou_prepare", "iou_forward", "iou_backward"];
const GAUSSIANS: Kernels = ["iou_prepare", "probiou_forward", "probiou_backward"];

/// Boxes that are ready to be compared.
struct Prepared {
    module: &'static Module,
    /// Wide integers get the kernels of both precisions, so that nobody waits to learn which they need.
    kernels: &'static [Kernels],
    params: IouParams,
    _memory: [Option<Buffer>; 2],
}

fn prepare(context: &Context, plan: Plan, format: Option<BoxFormat>, iou: Tensor, dtype: DType) -> Result<Prepared> {
    let dtypes = [plan.boxes[0].dtype(), plan.boxes[1].dtype(), dtype];
    let (module, kernels, bytes): (_, &[Kernels], _) = match format {
        None if plan.metric == OverlapMetric::ProbIou => (&ROTATED, &[GAUSSIANS], BOUNDED_BOX_BYTES),
        None => (&ROTATED, &[POLYGONS], BOUNDED_BOX_BYTES),
        _ if dtypes.contains(&DType::F64) => (&UPRIGHT, &[DOUBLE], DOUBLE_UPRIGHT_BYTES),
        _ if dtypes.iter().any(|dtype| dtype.is_wide_integer()) => (&UPRIGHT, &[FLOAT, DOUBLE], DOUBLE_UPRIGHT_BYTES),
        _ if plan.metric == OverlapMetric::Iou => (&UPRIGHT, &[FLOAT_IOU], FLOAT_UPRIGHT_BYTES),
        _ => (&UPRIGHT, &[FLOAT], FLOAT_UPRIGHT_BYTES),
    };
    let (images, counts) = (plan.boxes[0].shape()[0], plan.boxes.map(|boxes| boxes.shape()[1]));
    let total = product([images, counts[0] + counts[1]]);
    let memory = context.allocate(product([total, bytes]))?;
    let flag = (kernels.len() > 1).then(|| context.allocate_zeroed(size_of::<u32>())).transpose()?;
    let params = IouParams {
        boxes: plan.boxes.map(Tensor::from),
        iou,
        gradient: Tensor::default(),
        images: images as u64,
        counts: counts.map(|count| count as u64),
        aligned: plan.aligned.into(),
        metric: metric_code(plan.metric),
        is_swapped: plan.is_swapped.into(),
        format: format_code(format.unwrap_or_default()),
        prepared: memory.address(),
        needs_double: flag.as_ref().map_or(0, Buffer::address),
    };
    for name in flag.iter().map(|_| "upright_survey").chain(kernels.iter().map(|names| names[0])) {
        // SAFETY: the boxes are views of these sizes, the memory has room for them all, and a survey has its flag.
        unsafe { context.launch(module, name, total.div_ceil(BLOCK), BLOCK, &params) }?;
    }
    Ok(Prepared { module, kernels, params, _memory: [Some(memory), flag] })
}

pub(super) fn forward(gpu: &Gpu, plan: Plan, format: Option<BoxFormat>, output: ViewMut) -> Result<()> {
    let (context, [images, rows, columns, _], dtype) =
        (Context::enter(gpu)?, output.layout().padded_shape(), output.dtype());
    let prepared = prepare(&context, plan, format, output.into(), dtype)?;
    let rows_per_thread = if format.is_some() { ROWS_PER_THREAD } else { ROTATED_ROWS_PER_THREAD };
    let bands = if plan.aligned { rows } else { rows.div_ceil(rows_per_thread) };
    let blocks = (images * bands * columns).div_ceil(BLOCK);
    prepared.kernels.iter().try_for_each(|names| {
        // SAFETY: as in `prepare`, and the output is a view whose shape has been checked against the boxes.
        unsafe { context.launch(prepared.module, names[1], blocks, BLOCK, &prepared.params) }
    })
}

pub(super) fn backward(gpu: &Gpu, plan: Plan, format: Option<BoxFormat>, grad: View, target: ViewMut) -> Result<()> {
    let (context, [images, rows, ..]) = (Context::enter(gpu)?, target.layout().padded_shape());
    let prepared = prepare(&context, plan, format, grad.into(), grad.dtype())?;
    let blocks = product([images, rows, if plan.aligned { 1 } else { TEAM }]).div_ceil(BLOCK);
    let params = IouParams { gradient: target.into(), ..prepared.params };
    prepared.kernels.iter().try_for_each(|names| {
        // SAFETY: as in `prepare`, and both gradients are views whose shapes have been checked against the boxes.
        unsafe { context.launch(prepared.module, names[2], blocks, BLOCK, &params) }
    })
}
