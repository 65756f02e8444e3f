//! Multi-class NMS on the CPU. Each image is a task, or several if there are more threads than images.
//!
//! One pass over the scores, in pieces as they lie, makes a shortlist. If that grows long, the bar to get on it is
//! raised. The shortlist is a prefix of the ranking, so the pass is repeated only if too few of it survive.

use std::ops::Range;

use super::super::cpu::{select, select_from_best};
use super::shortlist::Shortlist;
use super::{Detections, MulticlassNmsOptions, Plan};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::corners::corner_dtype;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::cpu::sort;
use crate::dtype::{DType, Scalar, with_element};
use crate::geometry::boxes::Corners;
use crate::memory::{self, Scratch};
use crate::real::{Real, with_real};
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Result, View};

/// Scores that are looked at together. They fit L1, if they have to be copied.
const PIECE: usize = 4096;
/// The least length at which a shortlist is cut down, to a quarter.
const LONG_SHORTLIST: usize = 16_384;
/// A thread's part of an image has at least this many scores.
const LEAST_PART: usize = 1 << 17;

pub(super) fn run(
    plan: &Plan,
    boxes: View,
    scores: View,
    options: &MulticlassNmsOptions,
    output: Detections,
) -> Result<()> {
    let Detections { indices, labels, counts } = output;
    let [images, max_output] = indices.layout().dims("indices", "[B, max_output]")?;
    let (classes, corner_dtype) = (scores.shape()[2], corner_dtype(boxes)?);
    let [indices, labels, counts] = [Tiles::new(indices, [1])?, Tiles::new(labels, [1])?, Tiles::new(counts, [1])?];
    let image = |nth| Image { plan, boxes: boxes.select(0, nth), scores: scores.select(0, nth), options, corner_dtype };
    let write = |nth: usize, kept: Vec<usize>| {
        let mut line = memory::filled(-1, max_output)?;
        for (target, part) in [(&indices, 0), (&labels, 1)] {
            line.iter_mut().zip(&kept).for_each(|(entry, id)| *entry = [id / classes, id % classes][part] as i64);
            copy(View::new(&line, &[1, max_output])?, target.claim([nth]));
        }
        copy(View::new(&[kept.len() as i64], &[1])?, counts.claim([nth]));
        Ok(())
    };
    let (cycles, count) = (scores.layout().len(), scores.shape()[1]);
    // The result is exact, so the threads may decide the parts.
    let parts = (executor::threads() / images.max(1)).min(count * classes / LEAST_PART).min(count);
    with_real!([sort::score_dtype(scores.dtype())], S => {
        if parts < 2 {
            return executor::for_each(0..images, cycles, |nth| write(nth, image(nth).detect::<S>(None)?));
        }
        let lists = executor::map(images * parts, cycles, |task| {
            let (image, part) = (image(task / parts), task % parts);
            image.shortlist::<S>(part * count / parts..(part + 1) * count / parts, image.first_limit())
        })?;
        executor::for_each(lists.chunks(parts).enumerate(), cycles, |(nth, lists)| {
            write(nth, image(nth).detect(Some(Shortlist::joined(lists)?))?)
        })
    })
}

/// The numbers below `count`, spread evenly from the start. In their own order, scores that rise would all be listed.
fn scattered(count: usize) -> impl Iterator<Item = usize> {
    // An odd step visits every number below a power of two, and the golden ratio spreads them best.
    let all = count.next_power_of_two();
    let step = (0.618 * all as f64) as usize | 1;
    (0..all).map(move |nth| nth.wrapping_mul(step) & (all - 1)).filter(move |&nth| nth < count)
}

struct Image<'a> {
    plan: &'a Plan,
    /// `[N, 4]` or `[N, C, 4]`.
    boxes: View<'a>,
    /// `[N, C]`.
    scores: View<'a>,
    options: &'a MulticlassNmsOptions,
    corner_dtype: DType,
}

impl Image<'_> {
    fn first_limit(&self) -> usize {
        self.plan.max_output.saturating_mul(32).max(LONG_SHORTLIST)
    }

    /// Whether the scores of a class lie closer together than those of a box.
    fn is_by_class(&self) -> bool {
        let strides = self.scores.layout().strides();
        strides[0] < strides[1]
    }

    fn shortlist<S: Real>(&self, boxes: Range<usize>, limit: usize) -> Result<Shortlist<S>> {
        let mut list = Shortlist::new(self.plan.cutoff::<S>(), limit);
        if self.options.takes_best_class() {
            self.list_best_classes(boxes, &mut list)
        } else {
            self.list_all(boxes, &mut list)
        }?;
        Ok(list)
    }

    /// The ids of the kept candidates, best first. The `first` shortlist may have been made already.
    fn detect<S: Real>(&self, mut first: Option<Shortlist<S>>) -> Result<Vec<usize>> {
        if self.plan.max_output == 0 {
            return Ok(Vec::new());
        }
        let mut limit = self.first_limit();
        loop {
            let list = first.take().map_or_else(|| self.shortlist(0..self.scores.shape()[0], limit), Ok)?;
            let kept = select_from_best(self.plan, &list.scores, &|order| self.suppress(&list, order))?;
            if list.is_complete() || kept.len() == self.plan.max_output {
                return Ok(kept);
            }
            limit = list.limit.saturating_mul(8);
        }
    }

    fn list_all<S: Real>(&self, Range { start, end }: Range<usize>, list: &mut Shortlist<S>) -> Result<()> {
        let (classes, is_by_class) = (self.scores.shape()[1], self.is_by_class());
        // The first boxes win all ties. If they come first, equal scores do not keep pushing each other off the list.
        let head = if is_by_class { list.limit.div_ceil(classes).next_multiple_of(LANES).min(end - start) } else { 0 };
        [start..start + head, start + head..end]
            .into_iter()
            .filter(|boxes| !boxes.is_empty())
            .try_for_each(|boxes| self.list_boxes(boxes, is_by_class, list))
    }

    fn list_boxes<S: Real>(&self, boxes: Range<usize>, is_by_class: bool, list: &mut Shortlist<S>) -> Result<()> {
        let (classes, scores) = (self.scores.shape()[1], self.scores.narrow(0, boxes.clone()));
        let lines = if is_by_class { scores.swap_axes(0, 1) } else { scores };
        let [count, len] = lines.layout().dims("scores", "[N, C]")?;
        let step = (PIECE / len).max(1);
        for line in scattered(count.div_ceil(step)).map(|nth| nth * step) {
            for start in (0..len).step_by(PIECE) {
                let piece = lines.narrow(0, line..count.min(line + step)).narrow(1, start..len.min(start + PIECE));
                let scores = RowMajor::<S>::of(piece)?;
                // Ids ascend along a class, and along whole boxes.
                let (run, id_step) = if is_by_class { (piece.shape()[1], classes) } else { (scores.len(), 1) };
                for (nth, scores) in scores.chunks(run).enumerate() {
                    let first = if is_by_class { start * classes + line + nth } else { line * classes + start };
                    dispatch!(simd => list.offer(simd, scores, |at| boxes.start * classes + first + at * id_step))?;
                }
            }
        }
        Ok(())
    }

    fn list_best_classes<S: Real>(&self, boxes: Range<usize>, list: &mut Shortlist<S>) -> Result<()> {
        let classes = self.scores.shape()[1];
        // A class that lies in one line is read in place, in stretches so long that the hardware fetches them ahead.
        let (step, piece) = if self.is_by_class() { (PIECE / 2, PIECE / 2) } else { (128, 4 * PIECE) };
        let (mut best, mut labels) = (Scratch::<S>::new(&[step])?, Scratch::<u32>::new(&[step])?);
        for first in boxes.clone().step_by(step) {
            let len = step.min(boxes.end - first);
            let (best, labels) = (&mut best[..len], &mut labels[..len]);
            best.fill(-S::INFINITY);
            labels.fill(0);
            let (lines, some) = (self.scores.narrow(0, first..first + len).swap_axes(0, 1), piece / len);
            for first_class in (0..classes).step_by(some) {
                let lines = RowMajor::<S>::of(lines.narrow(0, first_class..classes.min(first_class + some)))?;
                dispatch!(_simd => for (scores, class) in lines.chunks_exact(len).zip(first_class as u32..) {
                    for ((best, label), &score) in best.iter_mut().zip(&mut *labels).zip(scores) {
                        let is_better = ((score > *best) | score.is_nan()) & !best.is_nan();
                        (*best, *label) = if is_better { (score, class) } else { (*best, *label) };
                    }
                });
            }
            dispatch!(simd => list.offer(simd, best, |at| (first + at) * classes + labels[at] as usize))?;
        }
        Ok(())
    }

    /// NMS of the shortlisted candidates in `order`, which leaves ties open. Returns ids.
    fn suppress<S: Real>(&self, list: &Shortlist<S>, order: &[u32]) -> Result<Vec<usize>> {
        let mut order = memory::collect(order.iter().map(|&at| (list.scores[at as usize], list.ids[at as usize])))?;
        for ties in order.chunk_by_mut(|a, b| a.0 == b.0 || (a.0.is_nan() && b.0.is_nan())) {
            ties.sort_unstable_by_key(|tie| tie.1);
        }
        let classes = self.scores.shape()[1] as u32;
        let labels = memory::collect(order.iter().map(|entry| i64::from(entry.1 % classes)))?;
        let labels = Some(&labels[..]).filter(|_| !self.options.class_agnostic);
        let places = memory::collect(0..order.len() as u32)?;
        let mut kept = with_real!([self.corner_dtype], F => {
            let boxes = self.gather::<F>(order.iter().map(|entry| [entry.1 / classes, entry.1 % classes]))?;
            select(self.plan, &boxes, labels, &places)
        })?;
        kept.iter_mut().for_each(|place| *place = order[*place].1 as usize);
        Ok(kept)
    }

    /// The corners of each (box, class).
    fn gather<F: Real>(&self, candidates: impl ExactSizeIterator<Item = [u32; 2]>) -> Result<Vec<Corners<F>>> {
        let has_classes = self.boxes.shape().len() == 3;
        with_element!(self.boxes.dtype(), T => {
            let Some(numbers) = self.boxes.span::<T>() else {
                let all = RowMajor::<F>::of(self.boxes)?;
                return Image { boxes: View::new(&all, self.boxes.shape())?, ..*self }.gather(candidates);
            };
            let strides = self.boxes.layout().strides();
            let (by_class, by_corner) = if has_classes { (strides[1], strides[2]) } else { (0, strides[1]) };
            memory::collect(candidates.map(|[index, class]| {
                let first = index as usize * strides[0] + class as usize * by_class;
                let number = |nth: usize| F::from_f64(Scalar::to_f64(numbers[first + nth * by_corner]));
                self.options.format.corners(std::array::from_fn(number))
            }))
        })
    }
}
