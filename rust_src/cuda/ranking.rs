//! Sorts scores. How many pass the threshold is known only on the device. See `cuda/ranking.cu`.
#![allow(unsafe_code)]

use super::Buffer;
use super::generated::Ranked;
use super::generated::ranking::{RUN, RankParams};
use super::launch::{BLOCK, Context, Module, module, product};
use crate::{Result, View};

static MODULE: Module = module!("ranking");

pub(crate) struct Ranking {
    pub ranked: Ranked,
    _memory: Buffer,
}

impl Ranking {
    /// `scores` is a vector of fewer than 2³².
    pub fn new(context: &Context, scores: View, threshold: Option<f64>) -> Result<Self> {
        let [count] = scores.layout().dims("scores", "[N]")?;
        let [keys, order] = [8, 4].map(|bytes| product([count, bytes]));
        let (memory, [keys, other_keys, order, other_order]) = context.allocate_each([keys, keys, order, order])?;
        let mut params = RankParams {
            scores: scores.into(),
            count: count as u64,
            threshold: threshold.unwrap_or(f64::NAN),
            keys,
            other_keys,
            order,
            other_order,
            run: RUN as u64,
        };
        let sorters = (count.min(RUN).next_power_of_two() / 2).max(32);
        // SAFETY: `scores` is a view of `count`, and each array has room for so many.
        unsafe { context.launch(&MODULE, "rank_sort", count.div_ceil(RUN), sorters, &params) }?;
        while params.run < params.count {
            // SAFETY: as above.
            unsafe { context.launch(&MODULE, "rank_merge", count.div_ceil(BLOCK), BLOCK, &params) }?;
            (params.keys, params.other_keys) = (params.other_keys, params.keys);
            (params.order, params.other_order) = (params.other_order, params.order);
            params.run *= 2;
        }
        Ok(Self { ranked: Ranked { order: params.order, keys: params.keys }, _memory: memory })
    }
}
