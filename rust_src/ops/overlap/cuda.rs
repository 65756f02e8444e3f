//! Launches rotated IoU. Boxes are `[B, N, 5]`, and a gradient is that of the first of the two sets.
#![allow(unsafe_code)]

use crate::cuda::generated::ROTATED_BOX_BYTES;
use crate::cuda::generated::box_iou_rotated::{IouParams, TEAM};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, module, product};
use crate::cuda::{Buffer, Gpu};
use crate::{Result, View, ViewMut};

static MODULE: Module = module!("box_iou_rotated");

/// Works out every box's direction, into the buffer that is returned.
fn prepare(context: &Context, boxes: [View; 2], aligned: bool, iou: Tensor) -> Result<(IouParams, Buffer)> {
    let (images, counts) = (boxes[0].shape()[0], boxes.map(|boxes| boxes.shape()[1]));
    let total = product([images, counts[0] + counts[1]]);
    let memory = context.allocate(product([total, ROTATED_BOX_BYTES]))?;
    let params = IouParams {
        boxes: boxes.map(Tensor::from),
        iou,
        gradient: Tensor::default(),
        images: images as u64,
        counts: counts.map(|count| count as u64),
        aligned: aligned.into(),
        prepared: memory.address(),
    };
    // SAFETY: the boxes are views of these sizes, and the memory has room for them all.
    unsafe { context.launch(&MODULE, "iou_prepare", total.div_ceil(BLOCK), BLOCK, &params) }?;
    Ok((params, memory))
}

pub(super) fn forward(gpu: &Gpu, boxes: [View; 2], aligned: bool, output: ViewMut) -> Result<()> {
    let (context, pairs) = (Context::enter(gpu)?, output.layout().len());
    let (params, _memory) = prepare(&context, boxes, aligned, output.into())?;
    // SAFETY: as in `prepare`, and the output is a view whose shape has been checked against the boxes.
    unsafe { context.launch(&MODULE, "iou_forward", pairs.div_ceil(BLOCK), BLOCK, &params) }
}

pub(super) fn backward(gpu: &Gpu, boxes: [View; 2], aligned: bool, grad: View, target: ViewMut) -> Result<()> {
    let (context, rows) = (Context::enter(gpu)?, target.layout().len() / 5);
    let (params, _memory) = prepare(&context, boxes, aligned, grad.into())?;
    let blocks = product([rows, if aligned { 1 } else { TEAM }]).div_ceil(BLOCK);
    // SAFETY: as in `prepare`, and both gradients are views whose shapes have been checked against the boxes.
    unsafe { context.launch(&MODULE, "iou_backward", blocks, BLOCK, &IouParams { gradient: target.into(), ..params }) }
}
