//! Pools one RoI with separable weights.
//!
//! For each row of bins, the map's rows are blended into one line, and then each bin is blended from the line. The
//! first step runs over plain stretches of memory, whichever way the channels lie.

use fearless_simd::Simd;

use super::spread;
use crate::cpu::simd::dispatch;
use crate::memory::prefetch;
use crate::ops::roi::schedule::pooling::{Bins, Pooling};
use crate::ops::roi::schedule::{Footprint, GROUP, Group, Order, Pixels, Prefetcher, Traffic, groups, groups_mut};
use crate::ops::roi::weights::{AxisTaps, RoiTaps, Tap, Weights};
use crate::real::{Real, V};
use crate::vector::{LANES, Vector};

impl<F: Real> Pooling<F> for Weights<F> {
    fn footprints(&self) -> &[Footprint] {
        &self.footprints
    }

    fn line_len(&self, rois: &[usize]) -> usize {
        self.most_slots(rois)
    }

    fn pool(&self, roi: usize, data: &[F], pixels: &Pixels, line: &mut [F], tile: &mut [F], traffic: Traffic) -> bool {
        let Some(taps) = self.of(roi) else { return false };
        if pixels.is_one_group() {
            dispatch!(simd => pool::<_, _, true>(simd, taps, data, pixels, line, tile, traffic));
        } else {
            dispatch!(simd => pool::<_, _, false>(simd, taps, data, pixels, line, tile, traffic));
        }
        true
    }

    fn spread(
        &self,
        roi: usize,
        grads: Bins<F>,
        pixels: &Pixels,
        line: &mut [F],
        sums: &mut [F],
        prefetcher: Prefetcher,
    ) {
        let Some(taps) = self.of(roi) else { return };
        match pixels.order {
            Order::Planar => dispatch!(simd => spread::planar(simd, taps, grads, pixels, line, sums)),
            Order::Interleaved if pixels.is_one_group() => {
                dispatch!(simd => spread::interleaved(simd, taps, grads, (pixels, 1), sums, prefetcher));
            }
            Order::Interleaved => {
                dispatch!(simd => spread::interleaved(simd, taps, grads, (pixels, pixels.depth / GROUP), sums, prefetcher));
            }
        }
    }
}

/// Fills `tile`, which is `[row, column, depth]`. `line` has room for `taps.slots` pixels.
#[inline(always)]
fn pool<S: Simd, F: Real, const ONE_GROUP: bool>(
    simd: S,
    taps: RoiTaps<F>,
    data: &[F],
    pixels: &Pixels,
    line: &mut [F],
    tile: &mut [F],
    mut traffic: Traffic,
) {
    let (depth, is_planar) = if ONE_GROUP { (GROUP, false) } else { (pixels.depth, pixels.order == Order::Planar) };
    let (columns, tile_row) = (taps.columns, taps.columns.bins * depth);
    let (passes, line_depth) = if is_planar { (depth, 1) } else { (1, depth) };
    line[..line_depth].fill(F::ZERO);
    for channel in 0..passes {
        let data = &data[channel * pixels.channel_stride..];
        for bin_row in 0..taps.rows.bins {
            let bins = &mut tile[bin_row * tile_row..][..tile_row];
            let rows = taps.rows.of(bin_row);
            if rows.is_empty() {
                line[..taps.slots * line_depth].fill(F::ZERO);
            }
            let blend = Blend::<_, _, ONE_GROUP> { simd, taps, data, pixels, line_depth };
            let (first, rest) = rows.split_at(rows.len().min(4));
            blend.rows::<false>(first, line);
            for more in rest.chunks(4) {
                blend.rows::<true>(more, line);
            }
            if is_planar {
                for bin in 0..columns.bins {
                    bins[bin * depth + channel] =
                        columns.padded(bin).iter().fold(F::ZERO, |sum, tap| sum + tap.weight * line[tap.slot as usize]);
                }
                continue;
            }
            // Constant counts let the common cases unroll.
            let (line, bins, traffic) = (groups(line), groups_mut(bins), (&mut traffic, bin_row * columns.bins));
            match (columns.per_bin, depth / GROUP) {
                (2, 1) => blend_columns(simd, columns, 2, 1, line, bins, traffic),
                (3, 1) => blend_columns(simd, columns, 3, 1, line, bins, traffic),
                (4, 1) => blend_columns(simd, columns, 4, 1, line, bins, traffic),
                (per_bin, per_pixel) => blend_columns(simd, columns, per_bin, per_pixel, line, bins, traffic),
            }
        }
    }
}

struct Blend<'a, S, F, const ONE_GROUP: bool> {
    simd: S,
    taps: RoiTaps<'a, F>,
    data: &'a [F],
    pixels: &'a Pixels,
    line_depth: usize,
}

impl<S: Simd, F: Real, const ONE_GROUP: bool> Blend<'_, S, F, ONE_GROUP> {
    /// Sets the line to the blend of up to four rows, or with `ADD`, adds that to it.
    #[inline(always)]
    fn rows<const ADD: bool>(&self, rows: &[Tap<F>], line: &mut [F]) {
        match *rows {
            [a] => self.exactly::<1, ADD>([a], line),
            [a, b] => self.exactly::<2, ADD>([a, b], line),
            [a, b, c] => self.exactly::<3, ADD>([a, b, c], line),
            [a, b, c, d] => self.exactly::<4, ADD>([a, b, c, d], line),
            _ => {}
        }
    }

    #[inline(always)]
    fn exactly<const N: usize, const ADD: bool>(&self, rows: [Tap<F>; N], line: &mut [F]) {
        let &Self { simd, pixels, line_depth, .. } = self;
        let mut weights = [V::<F, S>::splat(simd, F::ZERO); N];
        let mut offsets = [0; N];
        for row in 0..N {
            weights[row] = Vector::splat(simd, rows[row].weight);
            offsets[row] = pixels.row_offset(rows[row].pixel as usize);
        }
        let mut filled = line_depth;
        for stretch in self.taps.stretches {
            // Pixels with a gap between them are each a piece of their own.
            let is_dense = ONE_GROUP || pixels.pixel_stride == line_depth;
            let (pieces, len) = if is_dense { (1, stretch.len() * line_depth) } else { (stretch.len(), line_depth) };
            for piece in 0..pieces {
                let start = pixels.column_offset(stretch.start + piece);
                let target = &mut line[filled..][..len];
                filled += len;
                let mut sources = [&self.data[..0]; N];
                for row in 0..N {
                    sources[row] = &self.data[offsets[row] + start..][..len];
                }
                for (index, lanes) in target.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                    // The next row of bins will want the rows below these. A single group's are in cache already.
                    for below in 1..if ONE_GROUP { 0 } else { N.max(2) } {
                        prefetch(sources[N - 1].as_ptr().wrapping_add(below * pixels.row_stride + index * LANES));
                    }
                    let first = V::<F, S>::load(simd, &sources[0].as_chunks().0[index]);
                    let mut sum =
                        if ADD { first.mul_add(weights[0], Vector::load(simd, lanes)) } else { first * weights[0] };
                    for row in 1..N {
                        sum = V::<F, S>::load(simd, &sources[row].as_chunks().0[index]).mul_add(weights[row], sum);
                    }
                    sum.store(lanes);
                }
                for index in len - len % LANES..len {
                    let mut sum = if ADD { target[index] } else { F::ZERO };
                    for row in 0..N {
                        sum += rows[row].weight * sources[row][index];
                    }
                    target[index] = sum;
                }
            }
        }
    }
}

/// `per_pixel` is the number of groups in a slot of `line`, and in a bin of `bins`.
#[inline(always)]
fn blend_columns<S: Simd, F: Real>(
    simd: S,
    AxisTaps { taps, bins: count, .. }: AxisTaps<F>,
    per_bin: usize,
    per_pixel: usize,
    line: &[Group<F>],
    bins: &mut [Group<F>],
    (traffic, first_bin): (&mut Traffic, usize),
) {
    for bin in 0..count {
        let taps = &taps[bin * per_bin..][..per_bin];
        for (group, target) in bins[bin * per_pixel..][..per_pixel].iter_mut().enumerate() {
            traffic.step(first_bin + bin, group);
            let mut sums = [V::<F, S>::splat(simd, F::ZERO); 2];
            for tap in taps {
                let (weight, source) = (Vector::splat(simd, tap.weight), &line[tap.slot as usize * per_pixel + group]);
                for half in 0..2 {
                    sums[half] = V::<F, S>::load(simd, &source[half]).mul_add(weight, sums[half]);
                }
            }
            for half in 0..2 {
                sums[half].store(&mut target[half]);
            }
        }
    }
}
