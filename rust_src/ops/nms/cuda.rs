//! Launches NMS. `cuda/nms.cu` has the algorithm.
#![allow(unsafe_code)]

use super::{Kind, Plan};
use crate::cuda::generated::nms::{CHUNK, DOUBLE_BOX_BYTES, FLOAT_BOX_BYTES, NmsParams, RESOLVERS, WORD};
use crate::cuda::generated::{Criterion, ROTATED_BOX_BYTES};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, for_real, module};
use crate::cuda::ranking::Ranking;
use crate::cuda::{Buffer, Gpu, elementwise};
use crate::dtype::DType;
use crate::{Error, Result, View, memory};

static MODULE: Module = module!("nms");

/// The most blocks that share out the kept boxes for one word of candidates.
const KEPT_SHARES: usize = 64;

/// Kept indices, as `i64`s on the device.
pub(crate) struct Kept<'a> {
    gpu: &'a Gpu,
    address: u64,
    len: usize,
    _memory: Buffer,
}

impl Kept<'_> {
    #[cfg(feature = "python")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// `target` must be a dense vector of `len` `i64`s.
    #[cfg(feature = "python")]
    pub fn copy_to(&self, mut target: crate::ViewMut) -> Result<()> {
        crate::device::common([("boxes", Some(self.gpu)), ("result", target.gpu())])?;
        assert!(target.dtype() == DType::I64 && target.shape() == [self.len] && target.layout().is_row_major());
        if self.len == 0 {
            return Ok(());
        }
        // SAFETY: `self` owns that many indices, and the target has just been checked to hold them.
        unsafe { Context::enter(self.gpu)?.copy(self.address, target.as_mut_ptr() as u64, 8 * self.len) }
    }

    pub fn download(&self) -> Result<Vec<usize>> {
        let mut indices = memory::filled(0i64, self.len)?;
        if self.len > 0 {
            // SAFETY: `self` owns that many indices.
            unsafe { Context::enter(self.gpu)?.download(self.address, &mut indices) }?;
        }
        memory::collect(indices.into_iter().map(|index| index as usize))
    }
}

/// How the kernels compare boxes. Whether integers need float64 is known only on the device, so they choose there.
pub(super) struct Comparison {
    pub criterion: Criterion,
    /// Upright boxes are held as float64 if this is, and as float32 otherwise.
    pub dtype: DType,
    _largest: Option<Buffer>,
}

impl Comparison {
    pub fn new(context: &Context, plan: &Plan, kind: Kind, boxes: View) -> Result<Self> {
        let mut criterion =
            Criterion { threshold: plan.iou_threshold, float_threshold: plan.float_threshold(), largest_integer: 0 };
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
) -> Result<Kept<'a>> {
    let (context, count) = (Context::enter(gpu)?, boxes.shape()[0]);
    let comparison = Comparison::new(&context, plan, kind, boxes)?;
    let box_bytes = match kind {
        Kind::Upright if comparison.dtype == DType::F64 => DOUBLE_BOX_BYTES,
        Kind::Upright => FLOAT_BOX_BYTES,
        Kind::Rotated => ROTATED_BOX_BYTES,
    };
    let kernel =
        |name| if kind == Kind::Rotated { format!("{name}_rotated") } else { for_real(name, comparison.dtype) };
    // The first array holds `totals` and `removed`.
    let (zeroed, overlaps) = (16 + CHUNK / 8, count.min(CHUNK).div_ceil(WORD) * CHUNK * 8);
    let (memory, [totals, ranked, labels, overlaps, keep]) =
        context.allocate_each([zeroed, box_bytes * count, 8 * count, overlaps, 8 * plan.max_output])?;
    if count == 0 {
        return Ok(Kept { gpu, address: keep, len: 0, _memory: memory });
    }
    let ranking = Ranking::new(&context, scores.split(0, 1, count).split(1, count, 1), plan.score_threshold, false)?;
    let mut params = NmsParams {
        ranking: ranking.ranked,
        boxes: boxes.into(),
        idxs: idxs.map(Tensor::from).unwrap_or_default(),
        count: count as u64,
        max_output: plan.max_output as u64,
        criterion: comparison.criterion,
        ranked,
        labels,
        first: 0,
        overlaps,
        removed: totals + 16,
        totals,
        keep,
    };

    // SAFETY: the tensors are views of `count` rows, and each array was sized above for that count.
    unsafe {
        context.zero(totals, zeroed)?;
        context.launch(&MODULE, &kernel("nms_gather"), count.div_ceil(BLOCK), BLOCK, &params)?;
    }
    for first in (0..count).step_by(CHUNK) {
        params.first = first as u64;
        let (words, shares) =
            ((count - first).min(CHUNK).div_ceil(WORD), first.min(plan.max_output).div_ceil(WORD).min(KEPT_SHARES));
        // SAFETY: as above. No more than `max_output` indices are kept.
        unsafe {
            context.launch(&MODULE, &kernel("nms_compare"), words * (words + shares), WORD, &params)?;
            context.launch(&MODULE, &kernel("nms_resolve"), 1, RESOLVERS, &params)?;
        }
    }

    let mut results = [0u64; 2];
    // SAFETY: the first array starts with these two words.
    unsafe { context.download(totals, &mut results) }?;
    let [len, bad_row] = results;
    if bad_row != 0 {
        return Err(Error::input("idxs", "whole numbers", format!("a fraction or no number in row {}", !bad_row)));
    }
    Ok(Kept { gpu, address: keep, len: len as usize, _memory: memory })
}
