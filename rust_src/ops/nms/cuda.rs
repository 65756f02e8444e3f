//! Launches NMS. `cuda/nms.cu` has the algorithm.

use bytemuck::{Pod, Zeroable};

use super::Plan;
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, for_real, module};
use crate::cuda::{Buffer, Gpu};
use crate::dtype::{DType, Scalar};
use crate::real::{Real, with_real};
use crate::{Error, Result, View, memory};

static MODULE: Module = module!("nms");

const RUN: usize = 2048;
const CHUNK: usize = 4096;
const WORD: usize = 64;
const RESOLVERS: usize = 1024;
/// The most blocks that share out the kept boxes for one word of candidates.
const KEPT_SHARES: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Params {
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    count: u64,
    max_output: u64,
    iou_threshold: f64,
    score_threshold: f64,
    keys: [u64; 2],
    order: [u64; 2],
    run: u64,
    ranked: u64,
    labels: u64,
    first: u64,
    overlaps: u64,
    removed: u64,
    totals: u64,
    keep: u64,
}

/// Kept indices, as `i64`s on the device.
pub(crate) struct Kept<'a> {
    gpu: &'a Gpu,
    address: u64,
    pub len: usize,
    _memory: Buffer,
}

impl Kept<'_> {
    /// `target` must be a dense vector of `len` `i64`s.
    #[cfg(feature = "python")]
    pub fn copy_to(&self, mut target: crate::ViewMut) -> Result<()> {
        crate::device::common([("boxes", Some(self.gpu)), ("result", target.gpu())])?;
        if self.len == 0 {
            return Ok(());
        }
        Context::enter(self.gpu)?.copy(self.address, target.as_mut_ptr() as u64, 8 * self.len)
    }

    pub fn download(&self) -> Result<Vec<usize>> {
        let mut indices = memory::filled(0i64, self.len)?;
        if self.len > 0 {
            Context::enter(self.gpu)?.download(self.address, &mut indices)?;
        }
        memory::collect(indices.into_iter().map(|index| index as usize))
    }
}

pub(crate) fn run<'a>(gpu: &'a Gpu, plan: &Plan, boxes: View, scores: View, idxs: Option<View>) -> Result<Kept<'a>> {
    let (context, count) = (Context::enter(gpu)?, boxes.shape()[0]);
    let real = if boxes.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    // One allocation serves all arrays. The first holds `totals` and `removed`.
    let zeroed = 16 + CHUNK / 8;
    let overlaps = count.min(CHUNK).div_ceil(WORD) * CHUNK * 8;
    let sizes = [
        zeroed,
        8 * count,
        8 * count,
        4 * count,
        4 * count,
        4 * real.size() * count,
        8 * count,
        overlaps,
        8 * plan.max_output,
    ]
    .map(|bytes| bytes.next_multiple_of(256));
    let memory = context.allocate(sizes.iter().sum())?;
    let mut next = memory.address;
    let [totals, keys, other_keys, order, other_order, ranked, labels, overlaps, keep] = sizes.map(|bytes| {
        next += bytes as u64;
        next - bytes as u64
    });
    if count == 0 {
        return Ok(Kept { gpu, address: keep, len: 0, _memory: memory });
    }
    let mut params = Params {
        boxes: boxes.into(),
        scores: scores.into(),
        idxs: idxs.map(Tensor::from).unwrap_or_default(),
        count: count as u64,
        max_output: plan.max_output as u64,
        iou_threshold: with_real!([real], F => F::round_down(plan.iou_threshold).to_f64()),
        score_threshold: plan.score_threshold.unwrap_or(f64::NAN),
        keys: [keys, other_keys],
        order: [order, other_order],
        run: RUN as u64,
        ranked,
        labels,
        first: 0,
        overlaps,
        removed: totals + 16,
        totals,
        keep,
    };

    context.zero(totals, zeroed)?;
    context.launch(&MODULE, "nms_sort", count.div_ceil(RUN), RUN / 2, &params)?;
    while params.run < params.count {
        context.launch(&MODULE, "nms_merge", count.div_ceil(BLOCK), BLOCK, &params)?;
        params.keys.reverse();
        params.order.reverse();
        params.run *= 2;
    }
    context.launch(&MODULE, &for_real("nms_gather", real), count.div_ceil(BLOCK), BLOCK, &params)?;
    for first in (0..count).step_by(CHUNK) {
        params.first = first as u64;
        let (words, shares) =
            ((count - first).min(CHUNK).div_ceil(WORD), first.min(plan.max_output).div_ceil(WORD).min(KEPT_SHARES));
        context.launch(&MODULE, &for_real("nms_compare", real), words * (words + shares), WORD, &params)?;
        context.launch(&MODULE, &for_real("nms_resolve", real), 1, RESOLVERS, &params)?;
    }

    let mut results = [0u64; 2];
    context.download(totals, &mut results)?;
    let [len, bad_row] = results;
    if bad_row != 0 {
        return Err(Error::input("idxs", "whole numbers", format!("another in row {}", !bad_row)));
    }
    Ok(Kept { gpu, address: keep, len: len as usize, _memory: memory })
}
