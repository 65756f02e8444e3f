//! Max pooling of planar pixels, which is for few channels.

use std::ops::Range;

use fearless_simd::Simd;

use super::source::Source;
use crate::cpu::copy::copy;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};
use crate::{Result, View, ViewMut};

/// Of a RoI for [`Source::pool_planar_with_places`], which counts rows in floats and needs 256 bytes for each column.
pub(super) const LONGEST_SIDE: usize = 1 << 16;

impl<F: Real> Source<'_, F> {
    /// Slow, but fit for a RoI of any size. `maxima` must be there.
    pub fn find_places(&self, maxima: &mut [F], places: &mut [i32]) {
        let [bin_rows, bin_columns] = self.edges;
        for (bin_row, rows) in bin_rows.iter().enumerate() {
            for (columns, bin) in bin_columns.iter().zip(bin_row * bin_columns.len()..) {
                for channel in 0..self.pixels.channels {
                    self.settle(rows, columns, channel, bin * self.pixels.depth + channel, maxima, places);
                }
            }
        }
    }

    #[inline(always)]
    pub fn pool_planar(&self, line: &mut [F], maxima: &mut [F]) {
        let &Self { data, pixels, edges: [bin_rows, bin_columns], .. } = self;
        let first = bin_columns[0].start as usize;
        let line = &mut line[..bin_columns[bin_columns.len() - 1].end as usize - first];
        for channel in 0..pixels.channels {
            for (bin_row, rows) in bin_rows.iter().enumerate() {
                line.fill(-F::INFINITY);
                for row in rows.start as usize..rows.end as usize {
                    let start = channel * pixels.channel_stride + pixels.row_offset(row) + pixels.column_offset(first);
                    let values = &data[start..][..line.len()];
                    (0..values.len()).for_each(|column| line[column] = line[column].at_least(values[column]));
                }
                for (bin_column, columns) in bin_columns.iter().enumerate() {
                    let at = (bin_row * bin_columns.len() + bin_column) * pixels.depth + channel;
                    let values = &line[columns.start as usize - first..columns.end as usize - first];
                    maxima[at] = values.iter().fold(-F::INFINITY, |best, &value| best.at_least(value));
                    if maxima[at] == -F::INFINITY {
                        self.settle(rows, columns, channel, at, maxima, &mut []);
                    }
                }
            }
        }
    }

    /// A line is one row of bins of one channel. First, each column of a line gets its maximum and the first row that has
    /// it, a vector of columns at a time. Then each bin takes the best of its columns, a vector of lines at a time.
    #[inline(always)]
    pub fn pool_planar_with_places<S: Simd>(
        &self,
        simd: S,
        scratch: &mut [Lanes<F>],
        maxima: &mut [F],
        places: &mut [i32],
    ) -> Result<()> {
        let &Self { pixels, edges: [bin_rows, bin_columns], .. } = self;
        let first = bin_columns[0].start as usize;
        let width = (bin_columns[bin_columns.len() - 1].end as usize - first).next_multiple_of(LANES);
        // Each has maxima and then rows: as `[line][column]`, and as `[column][line]`.
        let (by_line, by_column) = scratch[..4 * width].split_at_mut(2 * width);
        let (mut all_lines, mut lines) =
            ((0..pixels.channels).flat_map(|c| (0..bin_rows.len()).map(move |r| (c, r))), [(0, 0); LANES]);
        loop {
            let count = lines.iter_mut().zip(&mut all_lines).map(|(slot, line)| *slot = line).count();
            if count == 0 {
                return Ok(());
            }
            for (nth, &(channel, bin_row)) in lines[..count].iter().enumerate() {
                for vector in 0..width / LANES {
                    let [best, rows] = self.best_of_columns(simd, channel, &bin_rows[bin_row], first + vector * LANES);
                    best.store(&mut by_line[nth * width / LANES + vector]);
                    rows.store(&mut by_line[width + nth * width / LANES + vector]);
                }
            }
            let shape = [2, count.next_multiple_of(8), width];
            copy(
                View::with_strides(by_line.as_flattened(), &shape, &[LANES * width, width, 1])?,
                ViewMut::with_strides(by_column.as_flattened_mut(), &shape, &[LANES * width, 1, LANES])?,
            );
            for (bin_column, columns) in bin_columns.iter().enumerate() {
                let own = columns.start as usize - first..columns.end as usize - first;
                let [best, rows, offsets] = best_of_lines(simd, &by_column[own.clone()], &by_column[width..][own]);
                for (lane, &(channel, bin_row)) in lines[..count].iter().enumerate() {
                    let at = (bin_row * bin_columns.len() + bin_column) * pixels.depth + channel;
                    let row = bin_rows[bin_row].start as usize + rows[lane].to_f64() as u32 as usize;
                    let column = columns.start as usize + offsets[lane].carried() as usize;
                    (maxima[at], places[at]) = (best[lane], (row * self.map_width + column) as i32);
                    if best[lane] == -F::INFINITY {
                        self.settle(&bin_rows[bin_row], columns, channel, at, maxima, places);
                    }
                }
            }
        }
    }

    /// For a vector of columns from `first` on: the maximum over `rows`, and which of them is the first to have it.
    #[inline(always)]
    fn best_of_columns<S: Simd>(&self, simd: S, channel: usize, rows: &Range<u32>, first: usize) -> [V<F, S>; 2] {
        let start = channel * self.pixels.channel_stride + self.pixels.column_offset(first);
        let (mut nth, one) = (V::<F, S>::splat(simd, F::ZERO), Vector::splat(simd, F::ONE));
        let (mut best, mut found) = (V::<F, S>::splat(simd, -F::INFINITY), nth);
        for row in rows.start as usize..rows.end as usize {
            // Lanes past the RoI's last column are never looked at.
            let value = load_up_to_lanes(simd, &self.data[start + self.pixels.row_offset(row)..]);
            let is_better = value.gt(best);
            (best, found) = (Vector::select(is_better, value, best), Vector::select(is_better, nth, found));
            nth = nth + one;
        }
        [best, found]
    }
}

/// Given the `maxima` of a bin's columns and their `rows`: the best, its row, and its column as a carried integer.
#[inline(always)]
fn best_of_lines<S: Simd, F: Real>(simd: S, maxima: &[Lanes<F>], rows: &[Lanes<F>]) -> [Lanes<F>; 3] {
    let zero = V::<F, S>::splat(simd, F::ZERO);
    let mut best = [Vector::splat(simd, -F::INFINITY), zero, zero];
    for (column, (value, row)) in maxima.iter().zip(rows).enumerate() {
        let own =
            [Vector::load(simd, value), Vector::load(simd, row), V::<F, S>::splat(simd, F::carrying(column as i32))];
        let is_better = own[0].gt(best[0]) | (best[0].le(own[0]) & best[1].gt(own[1]));
        for part in 0..3 {
            best[part] = Vector::select(is_better, own[part], best[part]);
        }
    }
    let mut stored = [[F::ZERO; LANES]; 3];
    for part in 0..3 {
        best[part].store(&mut stored[part]);
    }
    stored
}

/// The first vector of `values`, padded if they end sooner.
#[inline(always)]
fn load_up_to_lanes<S: Simd, F: Real>(simd: S, values: &[F]) -> V<F, S> {
    if let Some(lanes) = values.first_chunk() {
        return Vector::load(simd, lanes);
    }
    let mut padded = [F::ZERO; LANES];
    padded[..values.len()].copy_from_slice(values);
    Vector::load(simd, &padded)
}
