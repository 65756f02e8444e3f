//! The overlap of upright boxes on the CPU.
//!
//! The pairs form a block of images, rows and columns, along whose axes a set of boxes either varies or repeats. The
//! axes are reordered so that vectors run along a long one. So one kernel serves wide, tall and aligned calls, and many
//! small images.

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::Simd;

use super::table::Table;
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::cpu::{executor, pages};
use crate::geometry::pair::{Boxes, Pairs};
use crate::memory::Scratch;
use crate::ops::overlap::{Plan, span};
use crate::real::{Real, V};
use crate::tensor::{Layout, Tiles};
use crate::vector::{LANES, Lanes, Vector};
use crate::{BoxFormat, OverlapMetric, Result, View, ViewMut};

/// The boxes of so long a line fit L1.
const LINE: usize = 1024;
const TASK_PAIRS: usize = 65_536;
const TASK_BOXES: usize = 4096;
/// A line from this length on is worth a view of its own, so that it is written in place.
const LONG_LINE: usize = 128;
/// How many terms of a gradient are summed in the working precision before they join a float64 total.
const TERMS: usize = 64;

/// Gives the result of an aligned call one column.
macro_rules! with_columns {
    ($view:expr, $aligned:expr) => {{
        let rows = $view.shape()[1];
        if $aligned { $view.split(1, rows, 1) } else { $view }
    }};
}

/// The block of pairs, with its axes reordered.
struct Block<'a> {
    order: [usize; 3],
    shape: [usize; 3],
    tile: [usize; 3],
    /// `[X, Y, Z, 4]`, with a size of 1 along the axes where the set repeats.
    boxes: [View<'a>; 2],
}

impl<'a> Block<'a> {
    /// `result` is `[B, N, M]`.
    fn new(Plan { boxes: [first, second], aligned, .. }: Plan<'a>, result: &Layout) -> Self {
        let (sizes, strides) = (result.shape(), result.strides());
        let densest = (0..3).rev().filter(|&axis| sizes[axis] >= LANES).min_by_key(|&axis| strides[axis]);
        let lanes = densest.or((0..3).max_by_key(|&axis| sizes[axis])).unwrap_or(2);
        let order = [[1, 2, 0], [0, 2, 1], [0, 1, 2]][lanes];
        let shape = order.map(|axis| sizes[axis]);
        let z = shape[2].clamp(1, LINE);
        let y = shape[1].clamp(1, TASK_PAIRS / z.max(LANES));
        let x = (TASK_PAIRS / (y * z)).min(TASK_BOXES / (y + z)).max(1);
        let second = if aligned { second.split(1, sizes[1], 1) } else { second.split(1, 1, sizes[2]) };
        let boxes = [first.split(1, sizes[1], 1), second].map(|view| view.permute([order[0], order[1], order[2], 3]));
        Self { order, shape, tile: [x, y, z], boxes }
    }

    fn counts(&self) -> [usize; 3] {
        from_fn(|axis| self.shape[axis].div_ceil(self.tile[axis]))
    }

    /// The part of `view` that the tile at `position` needs.
    fn part<'b>(&self, view: View<'b>, position: [usize; 3]) -> View<'b> {
        (0..3).fold(view, |view, axis| match view.shape()[axis] {
            1 => view,
            len => view.narrow(axis, span(position[axis], self.tile[axis], len)),
        })
    }
}

fn position(task: usize, [_, down, across]: [usize; 3]) -> [usize; 3] {
    [task / across / down, task / across % down, task % across]
}

/// The boxes of one tile.
struct Tile<'a, F> {
    own: &'a Table<F>,
    other: &'a Table<F>,
    shape: [usize; 3],
    metric: OverlapMetric,
    is_swapped: bool,
}

pub(super) fn forward<F: Real>(plan: Plan, format: BoxFormat, output: ViewMut) -> Result<()> {
    let mut output = with_columns!(output, plan.aligned);
    pages::fault_in(&mut output)?;
    let (block, metric) = (Block::new(plan, output.layout()), plan.metric);
    // Only `own` may repeat along a line.
    let is_swapped = block.boxes[1].shape()[2] == 1;
    let [own, other] = if is_swapped { [block.boxes[1], block.boxes[0]] } else { block.boxes };
    let cycles = output.layout().len() / 2 + (own.layout().len() + other.layout().len()) / 4;
    let (tiles, counts) = (Tiles::new(output.permute(block.order), block.tile)?, block.counts());
    executor::for_each(0..counts.iter().product(), cycles, |task| {
        let position = position(task, counts);
        let own = &Table::<F>::read(block.part(own, position), format, metric)?;
        let other = &Table::read(block.part(other, position), format, metric)?;
        let target = tiles.claim(position);
        Tile { own, other, shape: from_fn(|axis| target.shape()[axis]), metric, is_swapped }.write(target)
    })
}

impl<F: Real> Tile<'_, F> {
    fn write(&self, mut target: ViewMut) -> Result<()> {
        let [x, y, z] = self.shape;
        if let Some(results) = target.reborrow().into_slice() {
            self.fill(0..x * y, results);
        } else if z >= LONG_LINE && target.dtype() == F::DTYPE && target.layout().strides()[2] == 1 {
            for line in 0..x * y {
                let results = target.reborrow().select(0, line / y).select(0, line % y).into_slice();
                self.fill(line..line + 1, results.expect("the line is dense"));
            }
        } else {
            let mut results = Scratch::new(&self.shape)?;
            self.fill(0..x * y, &mut results);
            copy(View::new(&results, &self.shape)?, target);
        }
        Ok(())
    }

    fn fill(&self, lines: Range<usize>, results: &mut [F]) {
        // Constant arguments give the most common calls loops of their own.
        dispatch!(simd => match (self.own.steps[2] == 0, self.metric) {
            (true, OverlapMetric::Iou) => self.fill_lines(simd, lines, results, true, OverlapMetric::Iou),
            (true, OverlapMetric::Giou) => self.fill_lines(simd, lines, results, true, OverlapMetric::Giou),
            (repeats, metric) => self.fill_lines(simd, lines, results, repeats, metric),
        });
    }

    #[inline(always)]
    fn fill_lines<S: Simd>(
        &self,
        simd: S,
        lines: Range<usize>,
        results: &mut [F],
        repeats: bool,
        metric: OverlapMetric,
    ) {
        let Self { own, other, shape: [_, down, len], is_swapped, .. } = *self;
        let mut line = [lines.start / down, lines.start % down];
        let vectors = len.div_ceil(LANES);
        for nth_line in 0..lines.len() {
            let own = Line::new(simd, own, line, vectors, repeats);
            let (other, results) = (other.line(other.start(line), vectors), &mut results[nth_line * len..]);
            // A last vector may spill into the next line, which is written later.
            let (whole, rest) = results.as_chunks_mut::<LANES>();
            let mut last = [F::ZERO; LANES];
            for nth in 0..vectors {
                let pairs =
                    Pairs::<F, S> { simd, own: own.load(simd, nth), other: other.load(simd, nth), metric, is_swapped };
                pairs.value().store(whole.get_mut(nth).unwrap_or(&mut last));
            }
            if whole.len() < vectors {
                rest.copy_from_slice(&last[..rest.len()]);
            }
            line = if line[1] + 1 == down { [line[0] + 1, 0] } else { [line[0], line[1] + 1] };
        }
    }

    /// Adds to `totals`, which has a row for each box of `own`. `grad` has a vector to spare.
    fn add_gradients(&self, grad: &[F], totals: &mut [[f64; 4]]) -> Result<()> {
        const PLACES: Lanes<u8> = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let Self { own, other, shape: [deep, down, len], metric, is_swapped } = *self;
        let (vectors, repeats, places) =
            (len.div_ceil(LANES), own.steps[2] == 0, PLACES.map(|lane| F::from_usize(lane.into())));
        // The sums of each line of `own`, lane by lane.
        let (per_line, sums_per_line) = if repeats { (1, 1) } else { (len, vectors) };
        let mut sums = Scratch::<[Lanes<F>; 4]>::zeroed(&[totals.len() / per_line, sums_per_line])?;
        dispatch!(simd => for (nth_line, line) in (0..deep).flat_map(|x| (0..down).map(move |y| [x, y])).enumerate() {
            let sums = &mut sums[own.start(line) / per_line * sums_per_line..][..sums_per_line];
            let (own, other) = (Line::new(simd, own, line, vectors, repeats), Line::new(simd, other, line, vectors, other.steps[2] == 0));
            for (nth, grad) in grad[nth_line * len..].as_chunks().0[..vectors].iter().enumerate() {
                let pairs = Pairs::<F, _> { simd, own: own.load(simd, nth), other: other.load(simd, nth), metric, is_swapped };
                let is_pair = V::<F, _>::splat(simd, F::from_usize(len - nth * LANES)).gt(Vector::load(simd, &places));
                for (sum, term) in sums[if repeats { 0 } else { nth }].iter_mut().zip(pairs.gradient(Vector::load(simd, grad))) {
                    let so_far = V::<F, _>::load(simd, sum);
                    V::<F, _>::select(is_pair, so_far + term, so_far).store(sum);
                }
            }
        });
        for (totals, sums) in totals.chunks_mut(per_line).zip(sums.chunks(sums_per_line)) {
            for (place, total) in totals.iter_mut().enumerate() {
                for (total, sum) in total.iter_mut().zip(&sums[place / LANES]) {
                    *total +=
                        if repeats { sum.iter().map(|sum| sum.to_f64()).sum() } else { sum[place % LANES].to_f64() };
                }
            }
        }
        Ok(())
    }
}

/// The boxes of one set along a line.
enum Line<'a, F: Real, S: Simd> {
    Repeated(Boxes<V<F, S>>),
    Varied(Boxes<&'a [Lanes<F>]>),
}

impl<'a, F: Real, S: Simd> Line<'a, F, S> {
    #[inline(always)]
    fn new(simd: S, table: &'a Table<F>, line: [usize; 2], vectors: usize, repeats: bool) -> Self {
        let start = table.start(line);
        if repeats { Self::Repeated(table.splat(simd, start)) } else { Self::Varied(table.line(start, vectors)) }
    }

    #[inline(always)]
    fn load(&self, simd: S, nth: usize) -> Boxes<V<F, S>> {
        match self {
            Self::Repeated(boxes) => *boxes,
            Self::Varied(boxes) => boxes.load(simd, nth),
        }
    }
}

/// A task has some boxes of the first set, and walks through all their partners.
pub(super) fn backward<F: Real>(plan: Plan, format: BoxFormat, grad: View, target: ViewMut) -> Result<()> {
    let (grad, Plan { metric, is_swapped, .. }) = (with_columns!(grad, plan.aligned), plan);
    let mut block = Block::new(plan, grad.layout());
    let partners = if block.order[2] == 2 { 2 } else { 1 };
    block.tile[1] = block.tile[1].min(TERMS);
    let ([x, y, z], rows, mut counts) = (block.order, target.shape()[1], block.counts());
    let (grad, stretches) = (grad.permute(block.order), std::mem::replace(&mut counts[partners], 1));
    let cycles = grad.layout().len().saturating_add(target.layout().len()).saturating_mul(3);
    let tiles = Tiles::new(target.split(1, rows, 1).permute([x, y, z, 3]), block.tile)?;
    executor::for_each(0..counts.iter().product(), cycles, |task| {
        let mut position = position(task, counts);
        let own = &Table::<F>::read(block.part(block.boxes[0], position), format, metric)?;
        let target = tiles.claim(position);
        let mut totals = Scratch::<[f64; 4]>::zeroed(&target.shape()[..3])?;
        for stretch in 0..stretches {
            position[partners] = stretch;
            let other = &Table::read(block.part(block.boxes[1], position), format, metric)?;
            let part = block.part(grad, position);
            let (shape, len) = (from_fn(|axis| part.shape()[axis]), part.layout().len());
            let mut grad = Scratch::<F>::new(&[len + LANES])?;
            copy(part, ViewMut::new(&mut grad[..len], &shape)?);
            Tile { own, other, shape, metric, is_swapped }.add_gradients(&grad, &mut totals)?;
        }
        totals.iter_mut().for_each(|total| *total = format.gradient(*total));
        copy(View::new(totals.as_flattened(), target.shape())?, target);
        Ok(())
    })
}
