//! Non-maximum suppression of masks.

use fearless_simd::Simd;

use super::packed::{self, Bounds, Mask, overlap};
use super::{Inside, Masks, dims};
use crate::cpu::copy::RowMajor;
use crate::cpu::simd::dispatch;
use crate::cpu::sort::{self, Cutoff};
use crate::cpu::{executor, labels};
use crate::device::{self, Gpu, return_on_gpu};
use crate::error::expect_number;
use crate::real::with_real;
use crate::tensor::Layout;
use crate::{Error, OverlapMetric, Result, View, memory};

/// Those that are the same whichever mask comes first.
pub(crate) const METRICS: &[OverlapMetric] = &[OverlapMetric::Iou, OverlapMetric::Ios];

/// The settings of [`mask_nms`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MaskNmsOptions {
    pub(crate) iou_threshold: f64,
    pub(crate) metric: OverlapMetric,
    pub(crate) inside: Inside,
}

impl MaskNmsOptions {
    /// Drops a mask when its overlap with a better, kept mask, as a float32, is strictly above `iou_threshold`.
    pub fn new(iou_threshold: f64) -> Self {
        Self { iou_threshold, metric: OverlapMetric::Iou, inside: Inside::Whole }
    }

    /// How overlap is measured: `Iou`, which is the default, or `Ios`.
    #[must_use]
    pub fn metric(self, metric: OverlapMetric) -> Self {
        Self { metric, ..self }
    }

    /// Counts the pixels above `threshold` as inside, which probabilities and logits need.
    #[must_use]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { inside: Inside::Above(threshold), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.metric.expect_among(METRICS)?;
        expect_number("iou_threshold", self.iou_threshold)
    }

    #[inline(always)]
    fn suppresses<S: Simd, M: Candidate>(&self, simd: S, better: &M, mask: &M) -> bool {
        let is_above =
            |shared| f64::from(overlap(self.metric, shared, [better.area(), mask.area()]) as f32) > self.iou_threshold;
        let room = better.bounds().shared(mask.bounds());
        if room == 0 {
            return self.iou_threshold < 0.0;
        }
        // Most pairs would fall short even if they shared every pixel that they could.
        is_above((room as f64).min(better.area()).min(mask.area())) && is_above(better.shared(simd, mask))
    }
}

/// A mask in some form that can be compared with others.
pub(crate) trait Candidate: Sync {
    fn bounds(&self) -> Bounds;
    fn area(&self) -> f64;
    /// The pixels of both.
    fn shared<S: Simd>(&self, simd: S, other: &Self) -> f64;
}

impl Candidate for Mask<'_> {
    #[inline(always)]
    fn bounds(&self) -> Bounds {
        self.bounds
    }

    #[inline(always)]
    fn area(&self) -> f64 {
        self.area
    }

    #[inline(always)]
    fn shared<S: Simd>(&self, simd: S, other: &Self) -> f64 {
        self.intersection(simd, other, self.common_blocks(other))
    }
}

pub(crate) fn check_shapes(masks: &Layout, scores: &Layout, idxs: Option<&Layout>) -> Result<()> {
    check_ranking(dims("masks", masks)?[0], scores, idxs)
}

pub(crate) fn check_ranking(count: usize, scores: &Layout, idxs: Option<&Layout>) -> Result<()> {
    if u32::try_from(count).is_err() {
        return Err(Error::input("masks", "fewer than 2^32 masks", count));
    }
    scores.expect_shape("scores", &[count])?;
    idxs.map_or(Ok(()), |idxs| idxs.expect_shape("idxs", &[count]))
}

/// Checks a call. Returns the masks the way round that they lie, and which GPU they are on, if any.
pub(crate) fn prepare<'a>(
    masks: View<'a>,
    scores: View<'a>,
    idxs: Option<View<'a>>,
    options: &MaskNmsOptions,
) -> Result<(Masks<'a>, Option<&'a Gpu>)> {
    check_shapes(masks.layout(), scores.layout(), idxs.as_ref().map(View::layout))?;
    options.check()?;
    let places = [("masks", masks.gpu()), ("scores", scores.gpu())];
    let gpu = device::common(places.into_iter().chain(idxs.map(|idxs| ("idxs", idxs.gpu()))))?;
    let masks = Masks::new("masks", masks, options.inside)?;
    Ok((masks.transposed_if(masks.lie_by_column()), gpu))
}

/// [`nms`](crate::nms) of `[N, H, W]` masks by their [`mask_iou`](crate::mask_iou). With `idxs`, it is
/// [`batched_nms`](crate::batched_nms).
///
/// ```
/// use boxwood::{MaskNmsOptions, View, mask_nms};
///
/// let (masks, scores) = ([1u8, 1, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1], [0.8f32, 0.9, 0.7]);
/// let keep = mask_nms(View::new(&masks, &[3, 2, 2])?, View::new(&scores, &[3])?, None, &MaskNmsOptions::new(0.5))?;
/// assert_eq!(keep, [1, 2]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn mask_nms(masks: View, scores: View, idxs: Option<View>, options: &MaskNmsOptions) -> Result<Vec<usize>> {
    let (masks, gpu) = prepare(masks, scores, idxs, options)?;
    return_on_gpu!(gpu => {
        super::cuda::nms(gpu, masks, scores, idxs, options.metric, options.iou_threshold)?.download()
    });
    on_cpu(masks, scores, idxs, options)
}

/// This many candidates meet the masks kept so far in parallel. Those that are left then meet each other in order.
const BATCH: usize = 64;

pub(crate) fn on_cpu(masks: Masks, scores: View, idxs: Option<View>, options: &MaskNmsOptions) -> Result<Vec<usize>> {
    packed::with_packed(masks, |masks| select(masks, scores, idxs, options))
}

pub(crate) fn select(
    masks: &[impl Candidate],
    scores: View,
    idxs: Option<View>,
    options: &MaskNmsOptions,
) -> Result<Vec<usize>> {
    let labels = idxs.map(labels::read).transpose()?;
    let labels = labels.as_deref();
    let order = with_real!([sort::score_dtype(scores.dtype())], S => {
        sort::rank(&RowMajor::<S>::of(scores)?, Cutoff { above: None, nan: true })?
    });
    let survives = |index: usize, rivals: &[usize]| {
        dispatch!(simd => {
            for &rival in rivals {
                let competes = labels.is_none_or(|labels| labels[rival] == labels[index]);
                if competes && options.suppresses(simd, &masks[rival], &masks[index]) {
                    return false;
                }
            }
            true
        })
    };
    let mut keep = memory::with_capacity(order.len())?;
    for batch in order.chunks(BATCH) {
        let earlier = keep.len();
        let are_left =
            executor::map(batch.len(), 20 * batch.len() * earlier, |nth| Ok(survives(batch[nth] as usize, &keep)))?;
        for (&index, is_left) in batch.iter().zip(are_left) {
            if is_left && survives(index as usize, &keep[earlier..]) {
                keep.push(index as usize);
            }
        }
    }
    Ok(keep)
}
