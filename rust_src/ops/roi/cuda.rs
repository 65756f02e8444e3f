//! Launches the RoI operators whose boxes are upright. Each names its `kernel`.
#![allow(unsafe_code)]

use crate::cuda::Gpu;
use crate::cuda::generated::roi_backward::{BLOCK_CHANNELS, RECORD_BYTES, TILE};
use crate::cuda::generated::{Level, MAX, MEAN, MOST_LEVELS, PATCH, RoiParams, SAMPLED};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, check_counts, for_access, module, product};
use crate::ops::roi::bins::BinRule;
use crate::ops::roi::plan::Plan;
use crate::ops::roi::regions::{Region, Upright};
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut};

static FORWARD: Module = module!("roi_forward");
static BACKWARD: Module = module!("roi_backward");

/// A few for each multiprocessor of the largest cards.
const ENOUGH_BLOCKS: usize = 1024;

impl RoiParams {
    /// Also returns how many tiles all the maps have.
    fn new(
        plan: &Plan,
        maps: Vec<(Layout, Tensor)>,
        boxes: View,
        pooled: (Layout, Tensor),
        argmax: Tensor,
    ) -> Result<(Self, usize)> {
        if maps.len() > MOST_LEVELS {
            return Err(Error::input("features", format!("at most {MOST_LEVELS} maps on a GPU"), maps.len()));
        }
        check_counts("input", &maps[0].0)?;
        let (mut levels, mut tiles) = ([Level::default(); MOST_LEVELS], 0usize);
        for (index, (level, (_, map))) in plan.levels.iter().zip(&maps).enumerate() {
            let least_area = plan.limits.as_ref().filter(|_| index > 0).map_or(0.0, |limits| limits.least[index - 1]);
            let (map, size) = (map.with_quads_if(plan.parts == 1), level.size.map(|side| side as u64));
            levels[index] = Level { map, size, scale: level.scale, least_area, first_tile: tiles as u64 };
            tiles = tiles.saturating_add(product([
                plan.images,
                level.size[0].div_ceil(TILE),
                level.size[1].div_ceil(TILE),
            ]));
        }
        let (rule, ratio, aligned) = match plan.rule {
            BinRule::Sampled(sampling) => (SAMPLED, sampling.ratio.into(), sampling.aligned.into()),
            BinRule::Mean => (MEAN, 0, 0),
            BinRule::Max => (MAX, 0, 0),
        };
        let params = Self {
            boxes: boxes.into(),
            index_columns: (boxes.shape()[1] - Upright::NUMBERS) as u64,
            pooled: pooled.1,
            argmax,
            rois: pooled.0.shape()[0] as u64,
            images: plan.images as u64,
            bins: plan.bins.map(|bins| bins as u64),
            channels: pooled.0.shape()[1] as u64,
            parts: plan.parts as u64,
            rule,
            ratio,
            aligned,
            is_double: plan.double.into(),
            block_channels: 0,
            records: 0,
            level_count: maps.len() as u64,
            levels,
        };
        Ok((params, tiles))
    }
}

pub(super) fn forward(
    gpu: &Gpu,
    kernel: &str,
    plan: &Plan,
    maps: &[View],
    boxes: View,
    output: ViewMut,
    argmax: Option<ViewMut>,
) -> Result<()> {
    let (context, kernel) =
        (Context::enter(gpu)?, for_access(kernel, maps.iter().map(View::dtype).chain([output.dtype()])));
    let (params, blocks) = forward_params(plan, maps, boxes, output, argmax)?;
    // SAFETY: every tensor is a view whose shape the plan has checked, and the kernel clips each box to its map.
    unsafe { context.launch(&FORWARD, &kernel, blocks, BLOCK, &params) }
}

/// Also returns the number of blocks.
pub(super) fn forward_params(
    plan: &Plan,
    maps: &[View],
    boxes: View,
    output: ViewMut,
    argmax: Option<ViewMut>,
) -> Result<(RoiParams, usize)> {
    let (layout, maps) = (*output.layout(), maps.iter().map(|&map| (*map.layout(), map.into())).collect());
    let (mut params, _) =
        RoiParams::new(plan, maps, boxes, (layout, output.into()), argmax.map(Tensor::from).unwrap_or_default())?;
    if layout.len() == 0 {
        return Ok((params, 0));
    }
    // The more channels a block has, the less its taps cost; but there must be blocks enough, each with work for all.
    let (channels, patches) =
        (layout.shape()[1], product([layout.shape()[0], plan.bins[0].div_ceil(PATCH), plan.bins[1].div_ceil(PATCH)]));
    let least = (4 * BLOCK).div_ceil(plan.bins[0].min(PATCH) * plan.bins[1].min(PATCH));
    let block_channels = channels.div_ceil(ENOUGH_BLOCKS.div_ceil(patches)).clamp(least, 1024).next_multiple_of(32);
    params.block_channels = block_channels as u64;
    Ok((params, product([patches, channels.div_ceil(block_channels)])))
}

pub(super) fn backward(
    gpu: &Gpu,
    kernel: &str,
    plan: &Plan,
    grad_output: View,
    boxes: View,
    argmax: Option<View>,
    grad_maps: Vec<ViewMut>,
) -> Result<()> {
    let (channels, rois, context) = (grad_maps[0].shape()[1], boxes.shape()[0], Context::enter(gpu)?);
    let kernel = for_access(kernel, grad_maps.iter().map(ViewMut::dtype).chain([grad_output.dtype()]));
    let maps = grad_maps.into_iter().map(|map| (*map.layout(), map.into())).collect();
    let pooled = (*grad_output.layout(), grad_output.into());
    let (mut params, tiles) = RoiParams::new(plan, maps, boxes, pooled, argmax.map(Tensor::from).unwrap_or_default())?;
    let records = context.allocate(product([rois, RECORD_BYTES]))?;
    params.records = records.address();
    // SAFETY: as going forward, and there is a record for each RoI.
    unsafe {
        context.launch(&BACKWARD, "roi_records", rois.div_ceil(BLOCK), BLOCK, &params)?;
        context.launch(&BACKWARD, &kernel, product([tiles, channels.div_ceil(BLOCK_CHANNELS)]), BLOCK, &params)
    }
}
