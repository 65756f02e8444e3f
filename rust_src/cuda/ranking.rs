//! Filters and sorts each image's scores. How many pass is known only on the device. See `cuda/ranking.cu`.

use bytemuck::{Pod, Zeroable};

use super::Buffer;
use super::launch::{BLOCK, Context, Module, Tensor, module, product};
use crate::{Result, View};

static MODULE: Module = module!("ranking");

const RUN: usize = 2048;

/// What later kernels read.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Ranked {
    order: u64,
    lens: u64,
    capacity: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Params {
    scores: Tensor,
    count: u64,
    classes: u64,
    best_class_only: u64,
    threshold: f64,
    ranked: Ranked,
    keys: u64,
    other_keys: u64,
    other_order: u64,
    run: u64,
}

pub(crate) struct Ranking {
    pub ranked: Ranked,
    _memory: Buffer,
}

impl Ranking {
    /// `scores` is `[image, box, class]`, with fewer than 2³² for each image.
    pub fn new(context: &Context, scores: View, threshold: Option<f64>, best_class_only: bool) -> Result<Self> {
        let [images, count, classes] = scores.layout().dims("scores", "[B, N, C]")?;
        let capacity = count * if best_class_only { classes.min(1) } else { classes };
        let [keys, order] = [8, 4].map(|bytes| product([images, capacity, bytes]));
        let (memory, [lens, keys, other_keys, order, other_order]) =
            context.allocate_each([product([images, 4]), keys, keys, order, order])?;
        let mut params = Params {
            scores: scores.into(),
            count: count as u64,
            classes: classes as u64,
            best_class_only: best_class_only.into(),
            threshold: threshold.unwrap_or(f64::NAN),
            ranked: Ranked { order, lens, capacity: capacity as u64 },
            keys,
            other_keys,
            other_order,
            run: RUN as u64,
        };
        context.zero(lens, (4 * images).max(1))?;
        let blocks = images * capacity.div_ceil(BLOCK);
        context.launch(&MODULE, "rank_filter", blocks, BLOCK, &params)?;
        context.launch(&MODULE, "rank_sort", images * capacity.div_ceil(RUN), RUN / 2, &params)?;
        while params.run < capacity as u64 {
            context.launch(&MODULE, "rank_merge", blocks, BLOCK, &params)?;
            (params.keys, params.other_keys) = (params.other_keys, params.keys);
            (params.ranked.order, params.other_order) = (params.other_order, params.ranked.order);
            params.run *= 2;
        }
        Ok(Self { ranked: params.ranked, _memory: memory })
    }
}
