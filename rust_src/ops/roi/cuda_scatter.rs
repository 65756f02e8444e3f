//! Launches the backward passes of `roi_pool` and the position-sensitive operators.
#![allow(unsafe_code)]

use crate::cuda::Gpu;
use crate::cuda::generated::roi_scatter::{POOL_THREADS, SENSITIVE_THREADS};
use crate::cuda::generated::{
    AXIS_BYTES, COUNTING_THREADS, GROUP_TAPS, RANK_BYTES, RoiParams, RoiScatterParams, SLOTS_BYTES, SPAN_BYTES,
    TALLY_BYTES, TAPS_BYTES, TILE_WORDS,
};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, for_access, module, product};
use crate::ops::roi::bins::BinRule;
use crate::ops::roi::plan::Plan;
use crate::{Error, Result, View, ViewMut};

static SCATTER: Module = module!("roi_scatter");

/// Bounds the working memory. A bin that reads more pixels along an axis has its weights worked out for each channel.
const MOST_TAPS: usize = 20;

/// Room for the taps along one axis of a bin. Under adaptive sampling, that is enough for a box as large as the map.
fn tap_groups(plan: &Plan, ratio: usize) -> usize {
    let longest_bin = |axis: usize| plan.levels[0].size[axis].div_ceil(plan.bins[axis]);
    let taps = if ratio > 0 { 2 * ratio } else { longest_bin(0).max(longest_bin(1)) + 2 };
    taps.min(MOST_TAPS).div_ceil(GROUP_TAPS)
}

/// Only `roi_pool` has an `argmax`.
pub(super) fn scatter(
    gpu: &Gpu,
    plan: &Plan,
    grad_output: View,
    boxes: View,
    argmax: Option<View>,
    grad_map: ViewMut,
) -> Result<()> {
    let (layout, context) = (*grad_map.layout(), Context::enter(gpu)?);
    let (pooled, argmax) = ((*grad_output.layout(), grad_output.into()), argmax.map(Tensor::from).unwrap_or_default());
    let pooling = RoiParams::new(plan, vec![(layout, grad_map.into())], boxes, pooled, argmax)?;
    if layout.len() == 0 {
        return Ok(());
    }
    let (rois, all_lines) = (pooling.rois as usize, plan.bins[0].saturating_add(plan.bins[1]));
    let (stem, threads, threads_per_roi, lines) = match plan.rule {
        BinRule::Sampled(_) => ("roi_scatter_samples", SENSITIVE_THREADS, all_lines, all_lines),
        BinRule::Mean => ("roi_scatter_mean", SENSITIVE_THREADS, 2, all_lines),
        BinRule::Max => ("roi_scatter_max", POOL_THREADS, 1, 1),
    };
    let kernel = for_access(stem, [layout.dtype, grad_output.dtype()]);
    let sums_doubles = kernel.ends_with("_any");
    let sampled_rois = if matches!(plan.rule, BinRule::Sampled(_)) { rois } else { 0 };
    // Stored weights are float32, so sums of doubles do without them.
    let tap_groups = if sums_doubles { 0 } else { tap_groups(plan, pooling.ratio as usize) };
    let sizes = [
        product([plan.images, SLOTS_BYTES]),
        product([rois, RANK_BYTES]),
        product([rois, size_of::<u32>()]),
        product([rois, lines, SPAN_BYTES]),
        product([sampled_rois, 2, AXIS_BYTES]),
        product([sampled_rois, lines, TALLY_BYTES]),
        product([sampled_rois, lines, tap_groups, TAPS_BYTES]),
    ];
    // Kernels count RoIs in 32 bits. So many would take tens of gigabytes.
    if rois > i32::MAX as usize {
        return Err(Error::OutOfMemory { bytes: sizes.into_iter().fold(0, usize::saturating_add) });
    }
    let (_memory, addresses) = context.allocate_each(sizes)?;
    let (pixels, [height, width]) = (TILE_WORDS / if sums_doubles { 2 } else { 1 }, plan.levels[0].size);
    // `ps_roi_pool` also adds to the row below its tile.
    let spare_rows = usize::from(matches!(plan.rule, BinRule::Mean));
    let columns = width.min(pixels / (1 + spare_rows));
    let tile = [pixels / columns - spare_rows, columns];
    let tiles = [height.div_ceil(tile[0]), width.div_ceil(tile[1])];
    let params = {
        let [slots, ranks, rois, spans, axes, tallies, taps] = addresses;
        let (tap_groups, [tile, tiles]) = (tap_groups as u64, [tile, tiles].map(|pair| pair.map(|each| each as u64)));
        RoiScatterParams { pooling, slots, ranks, rois, spans, axes, tallies, taps, tap_groups, tile, tiles }
    };
    let line_blocks = product([rois, threads_per_roi]).div_ceil(BLOCK);
    let blocks = product([plan.images, layout.shape()[1], tiles[0], tiles[1]]);
    // SAFETY: every tensor is a view whose shape has been checked, the arrays have the sizes that `params` implies, and
    // a block drops what falls outside its tile.
    unsafe {
        context.launch(&SCATTER, "roi_scatter_slots", 1, COUNTING_THREADS, &params)?;
        context.launch(&SCATTER, &format!("{stem}_lines"), line_blocks, BLOCK, &params)?;
        context.launch(&SCATTER, &kernel, blocks, threads, &params)
    }
}
