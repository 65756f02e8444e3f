//! Launches NMS. `cuda/nms.cu` has the algorithm.
#![allow(unsafe_code)]

use super::{Kind, Plan};
use crate::cuda::generated::Criterion;
use crate::cuda::generated::nms::{
    CHUNK, DOUBLE_BOX_BYTES, FLOAT_BOX_BYTES, NmsParams, RESOLVERS, SKETCHED_BOX_BYTES, WORD,
};
use crate::cuda::indices::KeptIndices;
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, for_real, metric_code, module};
use crate::cuda::ranking::Ranking;
use crate::cuda::{Buffer, Gpu, elementwise};
use crate::dtype::DType;
use crate::{OverlapMetric, Result, View};

static MODULE: Module = module!("nms");

/// The most blocks that share out the kept boxes for one word of candidates.
const KEPT_SHARES: usize = 64;

/// How the kernels compare boxes. Whether integers need float64 is known only on the device, so they choose there.
pub(super) struct Comparison {
    pub criterion: Criterion,
    /// Upright boxes are held as float64 if this is, and as float32 otherwise.
    pub dtype: DType,
    _largest: Option<Buffer>,
}

impl Comparison {
    pub fn new(context: &Context, plan: &Plan, kind: Kind, boxes: View) -> Result<Self> {
        let mut criterion = Criterion {
            threshold: plan.iou_threshold,
            float_threshold: plan.float_threshold(),
            largest_integer: 0,
            metric: metric_code(plan.metric),
        };
        if kind == Kind::Rotated || !boxes.dtype().is_wide_integer() {
            return Ok(Self { criterion, dtype: boxes.dtype(), _largest: None });
        }
        let largest = context.allocate_zeroed(size_of::<f64>())?;
        // SAFETY: the buffer holds one float64.
        unsafe { elementwise::largest_magnitude(context, boxes, largest.address()) }?;
        criterion.largest_integer = largest.address();
        Ok(Self { criterion, dtype: DType::F64, _largest: Some(largest) })
    }
}

pub(crate) fn run<'a>(
    gpu: &'a Gpu,
    plan: &Plan,
    kind: Kind,
    boxes: View,
    scores: View,
    idxs: Option<View>,
) -> Result<KeptIndices<'a>> {
    let (context, count) = (Context::enter(gpu)?, boxes.shape()[0]);
    let comparison = Comparison::new(&context, plan, kind, boxes)?;
    let box_bytes = match kind {
        Kind::Upright if comparison.dtype == DType::F64 => DOUBLE_BOX_BYTES,
        Kind::Upright => FLOAT_BOX_BYTES,
        Kind::Rotated => SKETCHED_BOX_BYTES,
    };
    let kernel =
        |name| if kind == Kind::Rotated { format!("{name}_rotated") } else { for_real(name, comparison.dtype) };
    let compare =
        if plan.metric == OverlapMetric::ProbIou { "nms_compare_gaussian".into() } else { kernel("nms_compare") };
    // The first array holds `totals` and `dropped`.
    let (zeroed, overlaps) = (16 + CHUNK / 8, count.min(CHUNK).div_ceil(WORD) * CHUNK * 8);
    let (memory, [totals, removed, ranked, labels, overlaps, keep]) = context.allocate_each([
        zeroed,
        KEPT_SHARES * CHUNK / 8,
        box_bytes * count,
        8 * count,
        overlaps,
        8 * plan.max_output,
    ])?;
    if count == 0 {
        return Ok(KeptIndices::none(gpu));
    }
    let ranking = Ranking::new(&context, scores, plan.score_threshold)?;
    let mut params = NmsParams {
        ranking: ranking.ranked,
        boxes: boxes.into(),
        idxs: idxs.map(Tensor::from).unwrap_or_default(),
        count: count as u64,
        max_output: plan.max_output as u64,
        criterion: comparison.criterion,
        is_greedy: plan.is_greedy.into(),
        ranked,
        labels,
        first: 0,
        shares: 0,
        overlaps,
        removed,
        dropped: totals + 16,
        totals,
        keep,
    };

    // SAFETY: the tensors are views of `count` rows, and each array was sized above for that count.
    unsafe {
        context.zero(totals, zeroed)?;
        context.launch(&MODULE, &kernel("nms_gather"), count.div_ceil(BLOCK), BLOCK, &params)?;
    }
    for first in (0..count).step_by(CHUNK) {
        let rivals = if plan.is_greedy { first.min(plan.max_output) } else { first };
        let (words, shares) = ((count - first).min(CHUNK).div_ceil(WORD), rivals.div_ceil(WORD).min(KEPT_SHARES));
        (params.first, params.shares) = (first as u64, shares as u64);
        // SAFETY: as above. No more than `max_output` indices are kept.
        unsafe {
            context.launch(&MODULE, &compare, words * (words + shares), WORD, &params)?;
            context.launch(
                &MODULE,
                &kernel("nms_resolve"),
                1,
                (RESOLVERS * WORD / CHUNK * words).next_multiple_of(WORD),
                &params,
            )?;
        }
    }

    // SAFETY: the first array starts with the totals, and the kernels fill as much of `keep` as those say.
    unsafe { KeptIndices::wait(&context, totals, keep, memory) }
}
