//! Launches the RoI operators whose boxes are upright.
#![allow(unsafe_code)]

use crate::cuda::Gpu;
use crate::cuda::generated::roi_backward::{
    BLOCK_CHANNELS, GEOMETRY_BYTES, GatherParams, PATCH_BINS, SORTING_WARPS, TILE, WINDOW_BYTES,
};
use crate::cuda::generated::{ITEM_CHANNELS, Level, MAX, MEAN, MOST_LEVELS, PATCH, RoiParams, SAMPLED};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, WARP, check_counts, for_access, module, product};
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
    pub(super) fn new(
        plan: &Plan,
        maps: Vec<(Layout, Tensor)>,
        boxes: View,
        pooled: (Layout, Tensor),
        argmax: Tensor,
    ) -> Result<Self> {
        if maps.len() > MOST_LEVELS {
            return Err(Error::input("features", format!("at most {MOST_LEVELS} maps on a GPU"), maps.len()));
        }
        check_counts("input", &maps[0].0)?;
        let mut levels = [Level::default(); MOST_LEVELS];
        for (index, (level, (_, map))) in plan.levels.iter().zip(&maps).enumerate() {
            let least_area = plan.limits.as_ref().filter(|_| index > 0).map_or(0.0, |limits| limits.least[index - 1]);
            let (map, size) = (map.with_quads_if(plan.parts == 1), level.size.map(|side| side as u64));
            levels[index] = Level { map, size, scale: level.scale, least_area, first_tile: 0 };
        }
        let (rule, ratio, aligned) = match plan.rule {
            BinRule::Sampled(sampling) => (SAMPLED, sampling.ratio.into(), sampling.aligned.into()),
            BinRule::Mean => (MEAN, 0, 0),
            BinRule::Max => (MAX, 0, 0),
        };
        Ok(Self {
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
            level_count: maps.len() as u64,
            levels,
        })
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
    let groups = (params.channels.min(params.block_channels) as usize).div_ceil(ITEM_CHANNELS);
    let threads = product([groups, plan.bins[0], plan.bins[1]]).clamp(1, BLOCK).next_multiple_of(64);
    // SAFETY: every tensor is a view whose shape the plan has checked, and the kernel clips each box to its map.
    unsafe { context.launch(&FORWARD, &kernel, blocks, threads, &params) }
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
    let mut params =
        RoiParams::new(plan, maps, boxes, (layout, output.into()), argmax.map(Tensor::from).unwrap_or_default())?;
    if layout.len() == 0 {
        return Ok((params, 0));
    }
    // The more channels a block has, the less its taps cost; but there must be blocks enough, each with work for all.
    let (channels, patches) =
        (layout.shape()[1], product([layout.shape()[0], plan.bins[0].div_ceil(PATCH), plan.bins[1].div_ceil(PATCH)]));
    let least = (ITEM_CHANNELS * BLOCK).div_ceil(plan.bins[0].min(PATCH) * plan.bins[1].min(PATCH));
    let block_channels = channels.div_ceil(ENOUGH_BLOCKS.div_ceil(patches)).min(1024).max(least).next_multiple_of(32);
    params.block_channels = block_channels as u64;
    Ok((params, product([patches, channels.div_ceil(block_channels)])))
}

/// Backward of `roi_align`, from any number of levels.
pub(super) fn gather(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()> {
    let (channels, context) = (grad_maps[0].shape()[1], Context::enter(gpu)?);
    let kernel = for_access("roi_gather", grad_maps.iter().map(ViewMut::dtype).chain([grad_output.dtype()]));
    let maps = grad_maps.into_iter().map(|map| (*map.layout(), map.into())).collect();
    let mut pooling =
        RoiParams::new(plan, maps, boxes, (*grad_output.layout(), grad_output.into()), Tensor::default())?;
    let mut tiles = 0usize;
    for (level, Level { first_tile, .. }) in plan.levels.iter().zip(&mut pooling.levels).rev() {
        *first_tile = tiles as u64;
        let [rows, columns] = level.size.map(|side| side.div_ceil(TILE));
        tiles = tiles.saturating_add(product([plan.images, rows, columns]));
    }
    let blocks = product([tiles, channels.div_ceil(BLOCK_CHANNELS)]);
    if blocks == 0 {
        return Ok(());
    }
    let patches = plan.bins.map(|bins| bins.div_ceil(PATCH_BINS));
    let records = product([pooling.rois as usize, patches[0], patches[1]]);
    let lists = product([plan.images, plan.levels.len()]);
    let sizes = [
        product([records, WINDOW_BYTES]),
        product([records, GEOMETRY_BYTES]),
        product([records, size_of::<u32>()]),
        product([lists, 2, size_of::<u32>()]),
        // The cursors and then `needs_double`, so that one operation clears both.
        product([lists, SORTING_WARPS + 1, size_of::<u32>()]),
    ];
    // Kernels count records in 32 bits. So many would take hundreds of gigabytes.
    if records > i32::MAX as usize {
        return Err(Error::OutOfMemory { bytes: sizes[1] });
    }
    let (_memory, [windows, geometry, order, bounds, cursors]) = context.allocate_each(sizes)?;
    let needs_double = cursors + (lists * SORTING_WARPS * size_of::<u32>()) as u64;
    let params = {
        let (records, patches) = (records as u64, patches.map(|count| count as u64));
        GatherParams { pooling, records, patches, windows, geometry, order, bounds, needs_double, cursors }
    };
    // SAFETY: the arrays have the sizes that `params` implies, every tensor is a view whose shape the plan has checked,
    // and a block writes only pixels of its map.
    unsafe {
        context.zero(cursors, sizes[4])?;
        context.launch(&BACKWARD, "roi_records", (2 * records).div_ceil(BLOCK), BLOCK, &params)?;
        context.launch(&BACKWARD, "roi_lists", 1, WARP * SORTING_WARPS, &params)?;
        context.launch(&BACKWARD, &kernel, blocks, BLOCK, &params)
    }
}
