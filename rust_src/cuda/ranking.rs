//! Filters and sorts each image's scores. How many pass is known only on the device. See `cuda/ranking.cu`.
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
    /// `scores` is `[image, box, class]`, with fewer than 2³² for each image.
    pub fn new(context: &Context, scores: View, threshold: Option<f64>, best_class_only: bool) -> Result<Self> {
        let [images, count, classes] = scores.layout().dims("scores", "[B, N, C]")?;
        let capacity = count * if best_class_only { classes.min(1) } else { classes };
        let [keys, order] = [8, 4].map(|bytes| product([images, capacity, bytes]));
        let (memory, [lens, keys, other_keys, order, other_order]) =
            context.allocate_each([product([images, 4]), keys, keys, order, order])?;
        let mut params = RankParams {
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
        let blocks = images * capacity.div_ceil(BLOCK);
        // SAFETY: `scores` is a view of the sizes in `params`, and each array has room for every candidate of every image.
        unsafe {
            context.zero(lens, (4 * images).max(1))?;
            context.launch(&MODULE, "rank_filter", blocks, BLOCK, &params)?;
            context.launch(&MODULE, "rank_sort", images * capacity.div_ceil(RUN), RUN / 2, &params)?;
        }
        while params.run < capacity as u64 {
            // SAFETY: as above. The two sets of arrays are the same size.
            unsafe { context.launch(&MODULE, "rank_merge", blocks, BLOCK, &params) }?;
            (params.keys, params.other_keys) = (params.other_keys, params.keys);
            (params.ranked.order, params.other_order) = (params.other_order, params.ranked.order);
            params.run *= 2;
        }
        Ok(Self { ranked: params.ranked, _memory: memory })
    }
}
