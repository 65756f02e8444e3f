//! RoI operators with so little to do for each RoI that scheduling and transposing would cost more than the work.
//!
//! Bins are summed straight from the map, and gradients added straight to theirs. This needs maps of the working type.

use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::ops::roi::bins::{BinRule, BinWeights, Taps};
use crate::ops::roi::regions::{Roi, RoiSet};
use crate::real::Real;
use crate::tensor::{Layout, Tiles};
use crate::{Result, View, ViewMut};

/// The least RoIs in a task. It has more if they are so small that setting it up would show.
const LEAST_BATCH: usize = 16;
const LEAST_TASK_BINS: usize = 512;
/// Channels whose gradients are spread in one walk over a bin. Their cache lines may all fall in one set.
const TOGETHER: usize = 6;

/// One channel of one image.
#[derive(Clone, Copy)]
pub(crate) struct Plane<'a, F> {
    data: &'a [F],
    down: usize,
    across: usize,
}

impl<F: Real> Plane<'_, F> {
    #[inline(always)]
    pub fn at(self, row: u32, column: u32) -> F {
        self.data[row as usize * self.down + column as usize * self.across]
    }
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
    /// `None` unless this way is possible, and the cheaper one. The pooled tensor has `channels`, which is not 0.
    pub fn for_forward<F: Real>(set: &'a RoiSet, maps: &[View], channels: usize) -> Option<Self> {
        let is_possible = maps.iter().all(|map| map.span::<F>().is_some());
        is_possible.then(|| Self::if_cheaper(set, channels, maps[0].shape()[1] / channels, 0))?
    }

    /// As [`Self::for_forward`].
    pub fn for_backward<F: Real>(set: &'a RoiSet, maps: &[ViewMut], channels: usize) -> Option<Self> {
        let elements = maps.iter().map(|map| map.layout().len()).sum();
        let is_possible = maps.iter().all(|map| can_write::<F>(map.layout()));
        is_possible.then(|| Self::if_cheaper(set, channels, maps[0].shape()[1] / channels, elements))?
    }

    /// The other way would also pass over `spared_elements` of the maps.
    fn if_cheaper(set: &'a RoiSet, channels: usize, parts: usize, spared_elements: usize) -> Option<Self> {
        let ratio = if set.rule.ratio() > 0 { set.rule.ratio() } else { u32::MAX };
        let taps = |roi| {
            set.extents(roi).into_iter().flatten().fold(1.0, |taps, extent| {
                let side = ((extent.corners[1] - extent.corners[0]) * extent.scale).abs().min(extent.size as f64);
                taps * (side + 1.5 * extent.bins as f64).min(2.0 * f64::from(ratio) * extent.bins as f64)
            })
        };
        let [count, bins, depth] = [set.rois.len(), set.bins[0] * set.bins[1], channels].map(|size| size as f64);
        let taps: f64 = set.rois.iter().map(taps).sum();
        let cycles = depth * (3.0 * taps + 16.0 * count * bins);
        let by_bin = if parts > 1 { bins * (1_500.0 + 200.0 * count) } else { 0.0 };
        let pooling = depth.min(4.0 + depth / 6.0) * (taps / 2.0 + 8.0 * count * bins);
        // Maxima need no weights to be worked out.
        let per_roi = if set.rule == BinRule::Max { 1_000.0 } else { 2_000.0 };
        let scheduled = 15_000.0 + per_roi * count + by_bin + pooling + spared_elements as f64;
        (cycles < scheduled).then_some(Self { set, channels, parts, cycles: cycles as usize + 500 * set.rois.len() })
    }

    /// Calls `visit` for each bin of every `step`th channel, with that channel, the bin's place among the RoI's results,
    /// its offset in the map, and its rows and columns.
    #[inline(always)]
    fn for_each_bin(
        &self,
        roi: &Roi,
        (step, strides): (usize, &[usize]),
        weights: &mut [BinWeights; 2],
        mut visit: impl FnMut(usize, usize, usize, Taps, Taps),
    ) {
        dispatch!(_simd => self.set.weigh(roi, weights));
        let bin_step = if self.parts > 1 { strides[1] } else { 0 };
        for channel in (0..self.channels).step_by(step) {
            let mut place = channel * self.set.bins[0] * self.set.bins[1];
            let mut start = roi.image * strides[0] + channel * self.parts * strides[1];
            for rows in weights[0].bins() {
                for columns in weights[1].bins() {
                    visit(channel, place, start, rows, columns);
                    (place, start) = (place + 1, start + bin_step);
                }
            }
        }
    }

    /// Gives each bin its weighted sum.
    pub fn forward<F: Real>(&self, maps: &[View], output: ViewMut) -> Result<()> {
        self.pool(maps, output, None, |plane: Plane<F>, rows, columns| {
            let [(outer, step), (inner, inner_step)] = longer_inside([(rows, plane.down), (columns, plane.across)]);
            let line = |data: &[F]| {
                inner.iter().fold(0.0, |sum, &(at, weight)| sum + weight * data[at as usize * inner_step].to_f64())
            };
            (
                F::from_f64(
                    outer.iter().fold(0.0, |sum, &(at, weight)| sum + weight * line(&plane.data[at as usize * step..])),
                ),
                -1,
            )
        })
    }

    /// `reduce` gives a bin's value from its rows and columns, and its entry in `argmax`.
    pub fn pool<F: Real>(
        &self,
        maps: &[View],
        output: ViewMut,
        argmax: Option<ViewMut>,
        reduce: impl Fn(Plane<F>, Taps, Taps) -> (F, i32) + Sync,
    ) -> Result<()> {
        let [height, width] = self.set.bins;
        let len = self.channels * height * width;
        let batch = LEAST_BATCH.max((LEAST_TASK_BINS / len).min(self.set.rois.len() / 4));
        let (output, argmax) =
            (Tiles::new(output, [batch])?, argmax.map(|argmax| Tiles::new(argmax, [batch])).transpose()?);
        executor::for_each(self.set.rois.chunks(batch).enumerate(), self.cycles, |(nth, rois)| {
            let (shape, mut weights) = ([rois.len(), self.channels, height, width], Default::default());
            let (mut values, mut places) = (Scratch::<F>::new(&shape)?, Scratch::<i32>::new(&shape)?);
            for ((roi, values), places) in
                rois.iter().zip(values.chunks_exact_mut(len)).zip(places.chunks_exact_mut(len))
            {
                let map = &maps[roi.level];
                let (data, strides) = (map.span::<F>().expect("`for_forward` has checked"), map.layout().strides());
                let (down, across) = (strides[2], strides[3]);
                self.for_each_bin(roi, (1, strides), &mut weights, |_, bin, start, rows, columns| {
                    (values[bin], places[bin]) = reduce(Plane { data: &data[start..], down, across }, rows, columns);
                });
                if roi.region.is_none() {
                    values.fill(roi.value_without_pixels());
                    places.fill(-1);
                }
            }
            copy(View::new(&values, &shape)?, output.claim([nth]));
            if let Some(argmax) = &argmax {
                copy(View::new(&places, &shape)?, argmax.claim([nth]));
            }
            Ok(())
        })
    }

    pub fn backward<F: Real>(&self, grad_output: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        let mut maps = memory::with_capacity(grad_maps.len())?;
        for map in grad_maps {
            maps.push((*map.layout(), zeroed::<F>(map)?));
        }
        let (grads, mut weights) = (RowMajor::<F>::of(grad_output)?, Default::default());
        let bins = self.set.bins[0] * self.set.bins[1];
        for (roi, grads) in self.set.rois.iter().zip(grads.chunks_exact(self.channels * bins)) {
            let (layout, sums) = &mut maps[roi.level];
            let (strides, mut own) = (layout.strides(), [F::ZERO; TOGETHER]);
            let (deeper, down, across) = (self.parts * strides[1], strides[2], strides[3]);
            self.for_each_bin(roi, (TOGETHER, strides), &mut weights, |channel, bin, start, rows, columns| {
                let own = &mut own[..TOGETHER.min(self.channels - channel)];
                own.iter_mut().enumerate().for_each(|(nth, grad)| *grad = grads[bin + nth * bins]);
                if across == 1 && columns.len() >= 6 && are_adjacent(columns) {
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
            });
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
