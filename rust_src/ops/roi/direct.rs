//! RoI operators with so little to do for each RoI that scheduling and transposing would cost more than the work.
//!
//! Bins are summed straight from the map, and gradients added straight to theirs. This needs maps of the working type.

use std::ops::Range;

use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::ops::roi::bins::{BinRule, BinWeights, LONG_RUN, Taps};
use crate::ops::roi::regions::{Roi, RoiSet};
use crate::real::Real;
use crate::tensor::{Layout, Tiles};
use crate::{Result, View, ViewMut};

/// A task has about this much work, so that setting it up does not show.
const TASK_CYCLES: usize = 30_000;
/// Channels whose gradients are spread in one walk over a bin. Their cache lines may all fall in one set.
const TOGETHER: usize = 6;

/// The channels of one image.
#[derive(Clone, Copy)]
struct Planes<'a, F> {
    data: &'a [F],
    /// The strides of a channel, a row and a column.
    deeper: usize,
    down: usize,
    across: usize,
}

pub(crate) struct Direct<'a> {
    set: &'a RoiSet,
    /// Of the pooled tensor.
    channels: usize,
    /// 1, or the number of bins if each reads channels of its own.
    parts: usize,
    cycles: usize,
}

impl<'a> Direct<'a> {
    /// The pooled tensor has `channels`, and the maps have `map_channels`. `cycles` estimates the whole job.
    pub fn new(set: &'a RoiSet, cycles: usize, channels: usize, map_channels: usize) -> Self {
        Self { set, channels, parts: map_channels / channels, cycles }
    }

    /// Calls `visit` for each bin of every `step`th channel, with that channel, the bin's place among the RoI's results,
    /// its offset in the image, and its rows and columns.
    #[inline(always)]
    fn for_each_bin(
        &self,
        roi: &Roi,
        (step, deeper): (usize, usize),
        weights: &mut [BinWeights; 2],
        mut visit: impl FnMut(usize, usize, usize, Taps, Taps),
    ) -> Result<()> {
        dispatch!(_simd => self.set.weigh(roi, weights))?;
        let bin_step = if self.parts > 1 { deeper } else { 0 };
        for channel in (0..self.channels).step_by(step) {
            let mut place = channel * self.set.bins[0] * self.set.bins[1];
            let mut start = channel * self.parts * deeper;
            for rows in weights[0].bins() {
                for columns in weights[1].bins() {
                    visit(channel, place, start, rows, columns);
                    (place, start) = (place + 1, start + bin_step);
                }
            }
        }
        Ok(())
    }

    /// Gives each bin its weighted sum.
    pub fn forward<F: Real>(&self, maps: &[View], output: ViewMut) -> Result<()> {
        if self.set.rule == BinRule::Mean {
            return self.means::<F>(maps, output);
        }
        self.pool(maps, output, |weights, roi, planes: Planes<F>, values| {
            self.for_each_bin(roi, (1, planes.deeper), weights, |_, bin, start, rows, columns| {
                let [(outer, step), (inner, inner_step)] =
                    longer_inside([(rows, planes.down), (columns, planes.across)]);
                let line = |data: &[F]| {
                    inner.iter().fold(0.0, |sum, &(at, weight)| sum + weight * data[at as usize * inner_step].to_f64())
                };
                let lines = outer.iter().map(|&(at, weight)| weight * line(&planes.data[start + at as usize * step..]));
                values[bin] = F::from_f64(lines.fold(0.0, |sum, line| sum + line));
            })
        })
    }

    /// Whole pixels need no weights.
    fn means<F: Real>(&self, maps: &[View], output: ViewMut) -> Result<()> {
        self.pool(maps, output, |edges, roi, planes: Planes<F>, values| {
            let [bin_rows, bin_columns] = self.whole_bins(roi, edges)?;
            let (mut start, mut lines) = (0, values.chunks_exact_mut(bin_columns.len()));
            for _ in 0..self.channels {
                for (rows, values) in bin_rows.iter().zip(&mut lines) {
                    for (columns, value) in bin_columns.iter().zip(values) {
                        let mut sum = 0.0;
                        for row in rows.clone().map(|row| start + row as usize * planes.down) {
                            sum += columns
                                .clone()
                                .fold(0.0, |sum, at| sum + planes.data[row + at as usize * planes.across].to_f64());
                        }
                        *value = F::from_f64(sum / (rows.len() * columns.len()).max(1) as i64 as f64);
                        start += planes.deeper;
                    }
                }
            }
            Ok(())
        })
    }

    /// The pixels of each row and of each column of bins. They are kept in `edges`.
    #[inline(always)]
    fn whole_bins<'e>(&self, roi: &Roi, edges: &'e mut Vec<Range<u32>>) -> Result<[&'e [Range<u32>]; 2]> {
        edges.clear();
        memory::reserve(edges, self.set.bins[0] + self.set.bins[1])?;
        dispatch!(_simd => for extent in self.set.extents(roi).into_iter().flatten() {
            edges.extend(self.set.rule.whole_bins(extent));
        });
        Ok(edges.split_at(self.set.bins[0]).into())
    }

    /// `fill` gives the values of a finite RoI. Its first argument is memory to reuse.
    fn pool<F: Real, M: Default>(
        &self,
        maps: &[View],
        output: ViewMut,
        fill: impl Fn(&mut M, &Roi, Planes<F>, &mut [F]) -> Result<()> + Sync,
    ) -> Result<()> {
        let [height, width] = self.set.bins;
        let len = self.channels * height * width;
        let batch = self.set.rois.len().div_ceil((self.cycles / TASK_CYCLES).max(1));
        let output = Tiles::new(output, [batch])?;
        executor::for_each(self.set.rois.chunks(batch).enumerate(), self.cycles, |(nth, rois)| {
            let (shape, mut reused) = ([rois.len(), self.channels, height, width], Default::default());
            let mut values = Scratch::<F>::new(&shape)?;
            for (roi, values) in rois.iter().zip(values.chunks_exact_mut(len)) {
                let map = &maps[roi.level];
                let (data, strides) = (map.span::<F>().expect("the job allows this route"), map.layout().strides());
                if roi.region.is_none() {
                    values.fill(roi.value_without_pixels());
                    continue;
                }
                let data = &data[roi.image * strides[0]..];
                fill(
                    &mut reused,
                    roi,
                    Planes { data, deeper: strides[1], down: strides[2], across: strides[3] },
                    values,
                )?;
            }
            copy(View::new(&values, &shape)?, output.claim([nth]));
            Ok(())
        })
    }

    pub fn backward<F: Real>(&self, grad_output: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        let mut maps = memory::with_capacity(grad_maps.len())?;
        for map in grad_maps {
            maps.push((*map.layout(), zeroed::<F>(map)?));
        }
        let (grads, mut weights, mut edges) = (RowMajor::<F>::of(grad_output)?, Default::default(), Vec::new());
        let bins = self.set.bins[0] * self.set.bins[1];
        for (roi, grads) in self.set.rois.iter().zip(grads.chunks_exact(self.channels * bins)) {
            let (layout, sums) = &mut maps[roi.level];
            let (strides, mut own) = (layout.strides(), [F::ZERO; TOGETHER]);
            let (deeper, down, across) = (self.parts * strides[1], strides[2], strides[3]);
            let sums = &mut sums[roi.image * strides[0]..];
            if self.set.rule == BinRule::Mean {
                self.spread_means(roi, &mut edges, grads, strides, sums)?;
                continue;
            }
            self.for_each_bin(roi, (TOGETHER, strides[1]), &mut weights, |channel, bin, start, rows, columns| {
                let own = &mut own[..TOGETHER.min(self.channels - channel)];
                own.iter_mut().enumerate().for_each(|(nth, grad)| *grad = grads[bin + nth * bins]);
                if across == 1 && columns.len() >= LONG_RUN && are_adjacent(columns) {
                    for (nth, &grad) in own.iter().enumerate() {
                        for &(y, line_weight) in rows {
                            let line = &mut sums[start + nth * deeper + y as usize * down + columns[0].0 as usize..];
                            let grad = line_weight * grad.to_f64();
                            columns.iter().zip(line).for_each(|(tap, sum)| *sum += F::from_f64(tap.1 * grad));
                        }
                    }
                    return;
                }
                let [(outer, step), (inner, inner_step)] = longer_inside([(rows, down), (columns, across)]);
                for &(line, line_weight) in outer {
                    for &(at, weight) in inner {
                        let (mut pixel, weight) = (
                            start + line as usize * step + at as usize * inner_step,
                            F::from_f64(line_weight * weight),
                        );
                        for &grad in &*own {
                            sums[pixel] += weight * grad;
                            pixel += deeper;
                        }
                    }
                }
            })?;
        }
        Ok(())
    }

    /// The transpose of [`Self::means`] for one RoI. `sums` is its image, in a map with these `strides`.
    fn spread_means<F: Real>(
        &self,
        roi: &Roi,
        edges: &mut Vec<Range<u32>>,
        grads: &[F],
        strides: &[usize],
        sums: &mut [F],
    ) -> Result<()> {
        if roi.region.is_none() {
            return Ok(());
        }
        let [bin_rows, bin_columns] = self.whole_bins(roi, edges)?;
        let (mut start, mut lines) = (0, grads.chunks_exact(bin_columns.len()));
        for _ in 0..self.channels {
            for (rows, grads) in bin_rows.iter().zip(&mut lines) {
                for (columns, &grad) in bin_columns.iter().zip(grads) {
                    let share = grad / F::from_usize((rows.len() * columns.len()).max(1));
                    for row in rows.clone().map(|row| start + row as usize * strides[2]) {
                        columns.clone().for_each(|at| sums[row + at as usize * strides[3]] += share);
                    }
                    start += strides[1];
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn are_adjacent(taps: Taps) -> bool {
    (taps[taps.len() - 1].0 - taps[0].0) as usize + 1 == taps.len()
}

/// Orders a bin's two axes, each with its stride, so that the inner loop is the longer.
#[inline(always)]
fn longer_inside<'a>([rows, columns]: [(Taps<'a>, usize); 2]) -> [(Taps<'a>, usize); 2] {
    std::hint::select_unpredictable(rows.0.len() > columns.0.len(), [columns, rows], [rows, columns])
}

pub(crate) fn can_write<F: Real>(map: &Layout) -> bool {
    map.dtype == F::DTYPE && map.is_dense()
}

/// The elements of a map that passes [`can_write`], set to zero.
pub(crate) fn zeroed<'a, F: Real>(map: ViewMut<'a>) -> Result<&'a mut [F]> {
    const TASK_ELEMENTS: usize = 1 << 15;
    let elements = map.into_dense::<F>().expect("`can_write` has said so");
    let cycles = elements.len();
    executor::for_each(elements.chunks_mut(TASK_ELEMENTS), cycles, |stretch| {
        stretch.fill(F::ZERO);
        Ok(())
    })?;
    Ok(elements)
}
