//! Launches the operators on packed masks. `cuda/mask_bits.cu` has the algorithm.
#![allow(unsafe_code)]

use super::inside::not_whole;
use super::{Masks, Test};
use crate::cuda::generated::mask_bits::{
    BLOCK_PIXELS, BoxesParams, EXTENT_BYTES, MaskIouParams, MaskNmsParams, PackParams, Packed, Pairs, VECTOR_PIXELS,
};
use crate::cuda::indices::KeptIndices;
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, WARP, metric_code, module, product};
use crate::cuda::ranking::Ranking;
use crate::cuda::{Buffer, Gpu};
use crate::{OverlapMetric, Result, View, ViewMut};

static MODULE: Module = module!("mask_bits");

/// About as many threads as keep a large card busy.
const ENOUGH_THREADS: usize = 1 << 20;

/// What is kept of each mask.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    Bounds,
    Bits,
}

/// Packs at least one mask, into the buffer that is returned.
fn pack(context: &Context, masks: Masks, keep: Keep) -> Result<(Packed, Buffer)> {
    let Masks { argument, view: masks, test, must_be_whole } = masks;
    let [count, height, width] = masks.layout().dims(argument, "[N, H, W]")?;
    let pixels = height * width;
    if pixels > i32::MAX as usize {
        return Err(masks.layout().wrong_shape(argument, "[N, H, W] with H * W below 2^31 on a GPU"));
    }
    let (vectors, extent_bytes) = (pixels.div_ceil(VECTOR_PIXELS), product([count, EXTENT_BYTES]));
    let bit_bytes = if keep == Keep::Bits { product([count, vectors, VECTOR_PIXELS / 8]) } else { 0 };
    let parts_per_mask = pixels.div_ceil(BLOCK_PIXELS);
    let (memory, [extents, parts, bits]) =
        context.allocate_each([extent_bytes, product([extent_bytes, parts_per_mask]), bit_bytes])?;
    let bits = if keep == Keep::Bits { bits } else { 0 };
    let packed = Packed { bits, extents, count: count as u64, width: width as u64, vectors: vectors as u64 };
    let (any_of, runs) = match test {
        Test::AnyOf(bits) => (bits, [[0; 2]; 2]),
        Test::Within(runs) => (0, runs),
    };
    let params = PackParams {
        masks: masks.into(),
        packed,
        parts,
        parts_per_mask: parts_per_mask as u64,
        pixels: pixels as u64,
        is_dense: masks.select(0, 0).layout().is_row_major().into(),
        any_of,
        runs,
        must_be_whole: must_be_whole.into(),
    };
    let kernel = format!("mask_pack_{}", masks.dtype().size());
    // SAFETY: the masks are a view of these sizes, and the arrays were sized above for them.
    unsafe {
        context.launch(&MODULE, &kernel, count * parts_per_mask, BLOCK, &params)?;
        context.launch(&MODULE, "mask_extents", count, WARP, &params)?;
    }
    Ok((packed, memory))
}

/// All pairs of two sets, and the blocks that they take.
fn pairs(first: Packed, second: Packed, metric: OverlapMetric) -> (Pairs, usize) {
    let count = product([first.count as usize, second.count as usize]);
    // A thread is worth some eight vectors. Among many pairs most do not meet, and a warp is all that one gets.
    let team = (first.vectors as usize / 8).min((ENOUGH_THREADS / count).max(WARP)).clamp(1, BLOCK).next_power_of_two();
    (Pairs { first, second, metric: metric_code(metric), team: team as u64 }, count.div_ceil(BLOCK / team))
}

pub(super) fn boxes(gpu: &Gpu, masks: Masks, is_transposed: bool, output: ViewMut) -> Result<()> {
    let (context, blocks) = (Context::enter(gpu)?, output.layout().len().div_ceil(BLOCK));
    let (packed, _memory) = pack(&context, masks, Keep::Bounds)?;
    let params = BoxesParams { packed, boxes: output.into(), is_transposed: is_transposed.into() };
    // SAFETY: the output is a view with a row for each packed mask.
    unsafe { context.launch(&MODULE, "mask_boxes", blocks, BLOCK, &params) }
}

/// Without `second`, `first` is compared with itself.
pub(super) fn iou(
    gpu: &Gpu,
    first: Masks,
    second: Option<Masks>,
    metric: OverlapMetric,
    output: ViewMut,
) -> Result<()> {
    let context = Context::enter(gpu)?;
    let (first, _memory) = pack(&context, first, Keep::Bits)?;
    let second = second.map(|masks| pack(&context, masks, Keep::Bits)).transpose()?;
    let (pairs, blocks) = pairs(first, second.as_ref().map_or(first, |second| second.0), metric);
    // SAFETY: both sets have the same size of image, and the output is a view with an element for each pair.
    unsafe { context.launch(&MODULE, "mask_iou", blocks, BLOCK, &MaskIouParams { pairs, output: output.into() }) }
}

pub(crate) fn nms<'a>(
    gpu: &'a Gpu,
    masks: Masks,
    scores: View,
    idxs: Option<View>,
    metric: OverlapMetric,
    iou_threshold: f64,
) -> Result<KeptIndices<'a>> {
    let (context, count) = (Context::enter(gpu)?, masks.view.shape()[0]);
    if count == 0 {
        return Ok(KeptIndices::none(gpu));
    }
    let (packed, _bits) = pack(&context, masks, Keep::Bits)?;
    let ranking = Ranking::new(&context, scores, None)?;
    let ((pairs, blocks), words) = (pairs(packed, packed, metric), count.div_ceil(64));
    // The first array holds `totals`, `removed` and `overlaps`.
    let zeroed = 16 + 8 * words * (count + 1);
    let (memory, [totals, keep]) = context.allocate_each([zeroed, 8 * count])?;
    let params = MaskNmsParams {
        pairs,
        ranking: ranking.ranked,
        idxs: idxs.map(Tensor::from).unwrap_or_default(),
        threshold: iou_threshold,
        words: words as u64,
        overlaps: totals + 16 + 8 * words as u64,
        removed: totals + 16,
        totals,
        keep,
    };
    // The best mask is always kept, so the kernels keep none to say that a mask is not whole.
    // SAFETY: the labels are a view of `count` rows, all of which are ranked, and each array was sized for that count.
    unsafe {
        context.zero(totals, zeroed)?;
        context.launch(&MODULE, "mask_nms_compare", blocks, BLOCK, &params)?;
        context.launch(&MODULE, "mask_nms_resolve", 1, BLOCK, &params)?;
        KeptIndices::wait(&context, totals, keep, memory)
    }
    .and_then(|kept| match kept.len() {
        0 => Err(not_whole(masks.argument, "a fraction, a negative number or no number")),
        _ => Ok(kept),
    })
}
