//! Soft NMS, which lowers the scores of overlapping boxes instead of dropping them.

mod tree;

use std::time::{Duration, Instant};

use crate::cpu::copy::RowMajor;
use crate::cpu::corners::corner_dtype;
use crate::cpu::simd::dispatch;
use crate::cpu::sort::{self, Cutoff};
use crate::cpu::{executor, labels};
use crate::error::expect_number;
use crate::real::{Real, with_real};
use crate::{Error, Result, View, device, memory};
use tree::Tree;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Decay<F> {
    Linear { iou_threshold: F },
    Gaussian { sigma: F },
}

/// The settings of [`soft_nms`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SoftNmsOptions {
    decay: Decay<f64>,
    score_threshold: f64,
}

impl SoftNmsOptions {
    /// Multiplies a score by `1 - iou` where `iou >= iou_threshold`.
    pub fn linear(iou_threshold: f64) -> Self {
        Self { decay: Decay::Linear { iou_threshold }, score_threshold: 1e-3 }
    }

    /// Multiplies a score by `exp(-iou² / sigma)`.
    pub fn gaussian(sigma: f64) -> Self {
        Self { decay: Decay::Gaussian { sigma }, ..Self::linear(0.0) }
    }

    /// A box goes once its score is below this. The default is 0.001.
    #[must_use]
    pub fn score_threshold(self, score_threshold: f64) -> Self {
        Self { score_threshold, ..self }
    }
}

/// Picks the best box and lowers the scores of those that overlap it, until none is left. Returns each picked box's
/// index and its score at that time.
///
/// `boxes` is `[N, 4]`, as (x1, y1, x2, y2), and `scores` is `[N]`. With `idxs`, only boxes with the same label affect
/// each other. This runs on the CPU only.
///
/// ```
/// use boxwood::{SoftNmsOptions, View, soft_nms};
///
/// let (boxes, scores) = ([0.0f32, 0.0, 4.0, 1.0, 0.0, 0.0, 3.0, 1.0], [0.5f32, 1.0]);
/// let picked = soft_nms(View::new(&boxes, &[2, 4])?, View::new(&scores, &[2])?, None, &SoftNmsOptions::linear(0.3))?;
/// assert_eq!(picked, [(1, 1.0), (0, 0.125)]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn soft_nms(boxes: View, scores: View, idxs: Option<View>, options: &SoftNmsOptions) -> Result<Vec<(usize, f64)>> {
    Ok(run_while(boxes, scores, idxs, options, &mut || true)?.expect("nothing stops it"))
}

/// How long the search runs between two calls of `goes_on`.
const TURN: Duration = Duration::from_millis(50);

/// [`soft_nms`], which can take seconds, or `None` once `goes_on` says no. That is asked on the calling thread.
pub(crate) fn run_while(
    boxes: View,
    scores: View,
    idxs: Option<View>,
    options: &SoftNmsOptions,
    goes_on: &mut dyn FnMut() -> bool,
) -> Result<Option<Vec<(usize, f64)>>> {
    let gpu = super::check_tensors(super::Kind::Upright, boxes, scores, idxs)?;
    device::expect_cpu("boxes", gpu, "where soft NMS runs")?;
    scores.layout().expect_float("scores")?;
    expect_number("score_threshold", options.score_threshold)?;
    match options.decay {
        Decay::Linear { iou_threshold } => expect_number("iou_threshold", iou_threshold)?,
        Decay::Gaussian { sigma } if sigma > 0.0 => {}
        Decay::Gaussian { sigma } => return Err(Error::input("sigma", "a positive number", sigma)),
    }
    with_real!([corner_dtype(boxes)?, scores.dtype()], F => run::<F>(boxes, scores, idxs, options, goes_on))
}

/// How far the boxes of one label have come.
enum Search<'a, F> {
    Waiting(&'a [u32]),
    Started(Tree<F>),
    Done(Vec<(u32, F)>),
}

fn run<F: Real>(
    boxes: View,
    scores: View,
    idxs: Option<View>,
    options: &SoftNmsOptions,
    goes_on: &mut dyn FnMut() -> bool,
) -> Result<Option<Vec<(usize, f64)>>> {
    const CYCLES_PER_BOX: usize = 1000;
    let (boxes, scores) = (RowMajor::<F>::of(boxes)?, RowMajor::<F>::of(scores)?);
    let decay = match options.decay {
        Decay::Linear { iou_threshold } => Decay::Linear { iou_threshold: F::from_f64(iou_threshold) },
        Decay::Gaussian { sigma } => Decay::Gaussian { sigma: F::from_f64(sigma) },
    };
    let (boxes, least) = (boxes.as_chunks().0, F::from_f64(options.score_threshold));
    let advance = |search: &mut Search<F>, deadline: Instant| {
        let mut tree = match std::mem::replace(search, Search::Waiting(&[])) {
            Search::Waiting(members) => Tree::new(boxes, &scores, members, decay, least)?,
            Search::Started(tree) => tree,
            Search::Done(_) => unreachable!("it is not advanced"),
        };
        let is_done = dispatch!(simd => tree.pick_until(simd, boxes, deadline));
        *search = if is_done { Search::Done(tree.into_picks()) } else { Search::Started(tree) };
        Ok(())
    };

    let all = memory::collect(0..scores.len() as u32)?;
    let groups = idxs.map(|idxs| labels::group(&all, &labels::read(idxs)?)).transpose()?;
    let mut searches = match &groups {
        None => vec![Search::Waiting(&all)],
        Some(groups) => memory::collect(groups.members()?.into_iter().map(Search::Waiting))?,
    };
    let is_open = |search: &Search<F>| !matches!(search, Search::Done(_));
    loop {
        // The first task of a turn always runs, however late it starts.
        let (deadline, open) =
            (Instant::now() + TURN, searches.iter_mut().filter(|search| is_open(search)).enumerate());
        executor::for_each(open, all.len() * CYCLES_PER_BOX, |(nth, search)| {
            if nth == 0 || Instant::now() < deadline { advance(search, deadline) } else { Ok(()) }
        })?;
        if !searches.iter().any(is_open) {
            break;
        } else if !goes_on() {
            return Ok(None);
        }
    }

    let mut picks =
        searches.into_iter().filter_map(|search| if let Search::Done(picks) = search { Some(picks) } else { None });
    let picked = if groups.is_some() { merge(picks, all.len())? } else { picks.next().unwrap_or_default() };
    memory::collect(picked.into_iter().map(|(index, score)| (index as usize, score.to_f64()))).map(Some)
}

/// The picks of all labels, best first.
fn merge<F: Real>(picks: impl Iterator<Item = Vec<(u32, F)>>, count: usize) -> Result<Vec<(u32, F)>> {
    let mut scores = memory::filled(-F::INFINITY, count)?;
    picks.flatten().for_each(|(index, score)| scores[index as usize] = score);
    let order = sort::rank(&scores, Cutoff { above: Some(-F::INFINITY), nan: true })?;
    memory::collect(order.iter().map(|&index| (index, scores[index as usize])))
}
