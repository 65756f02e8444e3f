//! RoI max pooling on the CPU.

use std::ops::Range;

use fearless_simd::Simd;

use super::planar::LONGEST_SIDE;
use super::source::Source;
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::pages;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::ops::roi::regions::RoiSet;
use crate::ops::roi::schedule::{
    Footprint, GROUP, Order, Prefetcher, Window, Workload, backward, forward, groups, groups_mut,
};
use crate::real::{Real, V};
use crate::tensor::Tiles;
use crate::vector::{LANES, Lanes, Mask, Vector};
use crate::{Result, View, ViewMut};

/// The pixels of every bin of every RoI.
struct Edges {
    /// For each RoI, its rows of bins and then its columns.
    ranges: Vec<Range<u32>>,
    footprints: Vec<Footprint>,
    bins: [usize; 2],
}

impl Edges {
    fn new(set: &RoiSet) -> Result<Self> {
        let per_roi = set.bins[0] + set.bins[1];
        let ranges = memory::with_capacity(set.rois.len().saturating_mul(per_roi))?;
        let mut edges = Self { ranges, footprints: memory::with_capacity(set.rois.len())?, bins: set.bins };
        for (index, roi) in set.rois.iter().enumerate() {
            match set.extents(roi) {
                Some(extents) => {
                    extents.into_iter().for_each(|extent| edges.ranges.extend(set.rule.whole_bins(extent)))
                }
                None => edges.ranges.extend(std::iter::repeat_n(0..0, per_roi)),
            }
            let axes = edges.of(index);
            let [rows, columns] = axes.map(|bins| bins[0].start as usize..bins[bins.len() - 1].end as usize);
            let reads = axes.iter().map(|bins| bins.iter().map(Range::len).sum::<usize>()).product();
            edges.footprints.push(Footprint { window: Window { rows, columns }, reads });
        }
        Ok(edges)
    }

    #[inline(always)]
    fn of(&self, roi: usize) -> [&[Range<u32>]; 2] {
        let per_roi = self.bins[0] + self.bins[1];
        self.ranges[roi * per_roi..][..per_roi].split_at(self.bins[0]).into()
    }
}

pub(super) fn forward<F: Real>(
    set: &RoiSet,
    order: Order,
    input: View,
    mut output: ViewMut,
    mut argmax: Option<ViewMut>,
) -> Result<()> {
    pages::fault_in(&mut output)?;
    argmax.as_mut().map_or(Ok(()), pages::fault_in)?;
    let (edges, maps) = (Edges::new(set)?, [input]);
    let workload = Workload::new(set, &edges.footprints, 1)?;
    let schedule = forward::Schedule::new::<F>(&workload, order, &maps)?;
    let output = Tiles::new(output, [1, schedule.width])?;
    let argmax = argmax.map(|argmax| Tiles::new(argmax, [1, schedule.width])).transpose()?;
    schedule.run::<F>(&|data, pixels, block, rois| {
        let mut maxima = Scratch::<F>::new(&[workload.bins, pixels.depth])?;
        let mut places = Scratch::<i32>::new(&[argmax.is_some().into(), workload.bins, pixels.depth])?;
        let mut line = Scratch::<F>::new(&[(pixels.order == Order::Planar).into(), pixels.window.columns.len()])?;
        let mut lines = Scratch::<Lanes<F>>::new(&[
            argmax.is_some().into(),
            4,
            line.len().min(LONGEST_SIDE).next_multiple_of(LANES),
        ])?;
        for &roi in rois {
            let mut target = output.claim([roi, block.index]).select(0, 0);
            let prefetcher = Prefetcher::new(target.as_mut_ptr(), target.layout());
            let source = Source { data, pixels, map_width: input.shape()[3], edges: edges.of(roi) };
            let window = &edges.footprints[roi].window;
            if window.area() == 0 {
                maxima.fill(set.rois[roi].value_without_pixels());
                places.fill(-1);
            } else if pixels.order == Order::Planar
                && argmax.is_some()
                && window.rows.len().max(window.columns.len()) <= LONGEST_SIDE
            {
                dispatch!(simd => source.pool_planar_with_places(simd, &mut lines, &mut maxima, &mut places))?;
            } else if pixels.order == Order::Planar {
                dispatch!(_simd => source.pool_planar(&mut line, &mut maxima));
                if argmax.is_some() {
                    source.find_places(&mut maxima, &mut places);
                }
            } else if argmax.is_some() {
                dispatch!(simd => source.pool_interleaved::<_, true>(simd, &mut maxima, &mut places, prefetcher));
            } else {
                dispatch!(simd => source.pool_interleaved::<_, false>(simd, &mut maxima, &mut places, prefetcher));
            }
            copy(pixels.tile(&maxima, set.bins)?, target);
            if let Some(argmax) = &argmax {
                copy(pixels.tile(&places, set.bins)?, argmax.claim([roi, block.index]).select(0, 0));
            }
        }
        Ok(())
    })
}

impl<F: Real> Source<'_, F> {
    #[inline(always)]
    fn pool_interleaved<S: Simd, const PLACES: bool>(
        &self,
        simd: S,
        maxima: &mut [F],
        places: &mut [i32],
        prefetcher: Prefetcher,
    ) {
        // Every bin takes as many steps across as the widest, repeating its last column: such loops are predictable.
        match (self.edges[1].iter().map(Range::len).max().unwrap_or(0), self.pixels.is_one_group()) {
            (..=2, true) => self.pool_in_steps::<S, PLACES, true>(simd, 2, maxima, places, prefetcher),
            (3, true) => self.pool_in_steps::<S, PLACES, true>(simd, 3, maxima, places, prefetcher),
            (4, true) => self.pool_in_steps::<S, PLACES, true>(simd, 4, maxima, places, prefetcher),
            (steps, true) => self.pool_in_steps::<S, PLACES, true>(simd, steps, maxima, places, prefetcher),
            (..=2, false) => self.pool_in_steps::<S, PLACES, false>(simd, 2, maxima, places, prefetcher),
            (3, false) => self.pool_in_steps::<S, PLACES, false>(simd, 3, maxima, places, prefetcher),
            (4, false) => self.pool_in_steps::<S, PLACES, false>(simd, 4, maxima, places, prefetcher),
            (steps, false) => self.pool_in_steps::<S, PLACES, false>(simd, steps, maxima, places, prefetcher),
        }
    }

    #[inline(always)]
    fn pool_in_steps<S: Simd, const PLACES: bool, const ONE_GROUP: bool>(
        &self,
        simd: S,
        steps: usize,
        maxima: &mut [F],
        places: &mut [i32],
        prefetcher: Prefetcher,
    ) {
        let &Self { data, pixels, edges: [bin_rows, bin_columns], .. } = self;
        let (depth, pixel_stride) = if ONE_GROUP { (GROUP, GROUP) } else { (pixels.depth, pixels.pixel_stride) };
        let lowest = V::<F, S>::splat(simd, -F::INFINITY);
        for (bin_row, rows) in bin_rows.iter().enumerate() {
            for (columns, bin) in bin_columns.iter().zip(bin_row * bin_columns.len()..) {
                let at = bin * depth;
                if rows.is_empty() || columns.is_empty() {
                    maxima[at..][..depth].fill(F::ZERO);
                    places.iter_mut().skip(at).take(depth).for_each(|place| *place = -1);
                    continue;
                }
                let mut is_settled = true;
                let (left, last_step) = (pixels.column_offset(columns.start as usize), columns.len() - 1);
                for group in 0..depth / GROUP {
                    prefetcher.fetch(bin, group);
                    let (mut best, mut found) = ([lowest; 2], [lowest; 2]);
                    for row in rows.start as usize..rows.end as usize {
                        let start = pixels.row_offset(row) + left + group * GROUP;
                        let stretch = &data[start..start + last_step * pixel_stride + GROUP];
                        for step in (0..steps).map(|step| step.min(last_step)) {
                            let values = if ONE_GROUP {
                                &groups(stretch)[step]
                            } else {
                                &groups(&stretch[step * pixel_stride..][..GROUP])[0]
                            };
                            let place = row * self.map_width + columns.start as usize + step;
                            let place = Vector::splat(simd, F::carrying(place as i32));
                            for half in 0..2 {
                                let value = V::<F, S>::load(simd, &values[half]);
                                found[half] = Vector::select(value.gt(best[half]), place, found[half]);
                                best[half] = raised(best[half], value);
                            }
                        }
                    }
                    let target = &mut groups_mut(&mut maxima[at + group * GROUP..][..GROUP])[0];
                    let mut carried = *target;
                    for half in 0..2 {
                        best[half].store(&mut target[half]);
                        found[half].store(&mut carried[half]);
                    }
                    if PLACES {
                        for (place, carried) in
                            places[at + group * GROUP..][..GROUP].iter_mut().zip(carried.as_flattened())
                        {
                            *place = carried.carried();
                        }
                    }
                    is_settled &= !best[0].min(best[1]).le(lowest).any();
                }
                if !is_settled {
                    (0..pixels.channels)
                        .for_each(|channel| self.settle(rows, columns, channel, at + channel, maxima, places));
                }
            }
        }
    }

    /// Finds where in a bin `maxima[at]` first is, and mends it if the bin is empty or holds only NaN.
    #[inline(never)]
    pub fn settle(
        &self,
        rows: &Range<u32>,
        columns: &Range<u32>,
        channel: usize,
        at: usize,
        maxima: &mut [F],
        places: &mut [i32],
    ) {
        let pixels = self.pixels;
        let (rows, columns) = (rows.start as usize..rows.end as usize, columns.start as usize..columns.end as usize);
        let is_maximum = |row: usize, column: usize| {
            self.data[channel * pixels.channel_stride + pixels.row_offset(row) + pixels.column_offset(column)]
                == maxima[at]
        };
        let found = rows.clone().find_map(|row| Some((row, columns.clone().find(|&column| is_maximum(row, column))?)));
        let (maximum, place) = match found {
            Some((row, column)) => (maxima[at], (row * self.map_width + column) as i32),
            None if rows.is_empty() || columns.is_empty() => (F::ZERO, -1),
            None => (F::NAN, (rows.start * self.map_width + columns.start) as i32),
        };
        maxima[at] = maximum;
        if let Some(target) = places.get_mut(at) {
            *target = place;
        }
    }
}

/// `value` where it is greater than `best`, and `best` elsewhere, so also where `value` is NaN.
#[inline(always)]
fn raised<S: Simd, F, T: Vector<S, F>>(best: T, value: T) -> T {
    // On x86 every level has one instruction for the maximum, and that is its rule.
    if cfg!(target_arch = "x86_64") { value.max(best) } else { T::select(value.gt(best), value, best) }
}

pub(super) fn backward<F: Real>(
    set: &RoiSet,
    order: Order,
    grad_output: View,
    argmax: View,
    grad_input: ViewMut,
) -> Result<()> {
    let mut edges = Edges::new(set)?;
    // Going backward, a bin touches one pixel.
    edges.footprints.iter_mut().for_each(|footprint| footprint.reads = 0);
    let workload = Workload::new(set, &edges.footprints, 1)?;
    let schedule = backward::Schedule::new(&workload, order, &[*grad_input.layout()]);
    // Tiles are read in the order in which the gradient lies.
    let by_bin = grad_output.layout().strides()[1] == 1;
    schedule.run::<F>(vec![grad_input], &|sums, pixels, block, rois| {
        let channels = block.index * schedule.width..block.index * schedule.width + pixels.channels;
        let band = pixels.window.rows.start * pixels.window.columns.len()
            ..pixels.window.rows.end * pixels.window.columns.len();
        let both = [grad_output, argmax].map(|view| view.narrow(1, channels.clone()));
        for (position, &roi) in rois.iter().enumerate() {
            let (bins, rows) = (edges.of(roi)[0], &pixels.window.rows);
            if by_bin {
                // The rows of bins that reach the band are one stretch of memory.
                let reaching = bins.partition_point(|bin| (bin.end as usize) < rows.start)
                    ..bins.partition_point(|bin| bin.start as usize <= rows.end);
                let [grads, places] =
                    both.map(|view| view.select(0, roi).narrow(1, reaching.clone()).permute([1, 2, 0]));
                let (grads, places) = (RowMajor::<F>::of(grads)?, RowMajor::<i32>::of(places)?);
                for (grads, places) in grads.chunks(pixels.channels).zip(places.chunks(pixels.channels)) {
                    scatter(grads, places, band.clone(), [pixels.pixel_stride, pixels.channel_stride], sums);
                }
                continue;
            }
            let [grads, places] = both.map(|view| view.select(0, roi));
            let (grads, places) = (RowMajor::<F>::of(grads)?, RowMajor::<i32>::of(places)?);
            let next = both.map(|view| view.select(0, *rois.get(position + 1).unwrap_or(&roi)));
            let (prefetchers, bins_ahead) = (
                next.map(|next| Prefetcher::new(next.as_ptr(), next.layout())),
                workload.bins.div_ceil(pixels.channels),
            );
            for (channel, (grads, places)) in grads.chunks(workload.bins).zip(places.chunks(workload.bins)).enumerate()
            {
                for bin in channel * bins_ahead..(channel + 1) * bins_ahead {
                    prefetchers.iter().for_each(|prefetcher| prefetcher.fetch_whole(bin, pixels.depth));
                }
                scatter(
                    grads,
                    places,
                    band.clone(),
                    [pixels.pixel_stride, 0],
                    &mut sums[channel * pixels.channel_stride..],
                );
            }
        }
        Ok(())
    })
}

/// Adds each gradient whose place is in `band` to `sums`. `strides` are those of a pixel, and of the next gradient.
/// Neighbouring bins often share a maximum, so this cannot be a vector scatter.
#[inline(never)]
fn scatter<F: Real>(grads: &[F], places: &[i32], band: Range<usize>, strides: [usize; 2], sums: &mut [F]) {
    for (nth, (&grad, &place)) in grads.iter().zip(places).enumerate() {
        // An empty bin's -1 falls outside the band too.
        let pixel = (place as usize).wrapping_sub(band.start);
        if pixel < band.len() {
            sums[pixel * strides[0] + nth * strides[1]] += grad;
        }
    }
}
