//! Launches pasting. The driver clears the output, and the kernel then visits only the pixels that the masks reach.
#![allow(unsafe_code)]

use super::{MaskPadding, Pasting};
use crate::cuda::Gpu;
use crate::cuda::generated::paste_masks::{PasteParams, TILE_COLUMNS, TILE_ROWS};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, module, product};
use crate::dtype::DType;
use crate::{Result, ViewMut};

static MODULE: Module = module!("paste_masks");

/// Enough blocks to fill a large card a few times. The host does not know which masks have large boxes.
const BLOCKS: usize = 4096;
const LEAST_BLOCKS_PER_MASK: usize = 8;

pub(super) fn paste(gpu: &Gpu, plan: &Pasting, mut output: ViewMut) -> Result<()> {
    let (layout, masks) = (*output.layout(), plan.masks);
    let [count, height, width] = layout.dims("output", "[N, H, W]")?;
    let planes = [("masks", *masks.select(0, 0).layout()), ("image_size", *output.reborrow().select(0, 0).layout())];
    if let Some((name, plane)) = planes.iter().find(|(_, plane)| plane.span() > i32::MAX as usize) {
        return Err(plane.wrong_shape(name, "whose planes span fewer than 2^31 elements on a GPU"));
    }
    let tiles = height.div_ceil(TILE_ROWS) * width.div_ceil(TILE_COLUMNS);
    let blocks_per_mask = (BLOCKS / count).max(LEAST_BLOCKS_PER_MASK).min(tiles);
    let params = PasteParams {
        masks: masks.into(),
        boxes: plan.boxes.into(),
        clip: plan.clip.map(Tensor::from).unwrap_or_default(),
        output: output.into(),
        cells: [masks.shape()[2] as u64, masks.shape()[1] as u64],
        pixels: [width as u64, height as u64],
        has_border: (plan.options.padding == MaskPadding::Border).into(),
        is_cleared: layout.is_dense().into(),
        blocks_per_mask: blocks_per_mask as u64,
        threshold: plan.options.threshold.unwrap_or_default(),
    };
    let kernel = match (masks.dtype(), layout.dtype) {
        (DType::F64, _) | (_, DType::F64) => "paste_masks_f64",
        (DType::F32, _) => "paste_masks_f32",
        (DType::F16, _) => "paste_masks_f16",
        (DType::BF16, _) => "paste_masks_bf16",
        _ => "paste_masks_integer",
    };
    let context = Context::enter(gpu)?;
    if layout.is_dense() {
        // SAFETY: the output's elements have no gaps between them, so these bytes are all its own.
        unsafe { context.zero(params.output.data, layout.len() * layout.dtype.size()) }?;
    }
    // SAFETY: all four are views whose shapes the plan has checked, and offsets within a plane fit the kernel's 32 bits.
    unsafe { context.launch(&MODULE, kernel, product([count, blocks_per_mask]), BLOCK, &params) }
}
