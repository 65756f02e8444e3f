//! Adds one RoI's gradient to the rows of `sums` that a task has, which are packed.
//!
//! It goes by rows of bins, so that each pixel adds its terms in the same order in any band.

use fearless_simd::Simd;

use crate::ops::roi::schedule::pooling::Bins;
use crate::ops::roi::schedule::{GROUP, Group, Pixels, Prefetcher, add_scaled, groups, groups_mut};
use crate::ops::roi::weights::{RoiTaps, Tap};
use crate::real::{Real, V};
use crate::vector::Vector;

/// Those of a bin's `rows` that `pixels` covers.
#[inline(always)]
fn covered<'a, F>(rows: &'a [Tap<F>], pixels: &Pixels) -> &'a [Tap<F>] {
    let above = |edge: usize| rows.iter().filter(|row| (row.pixel as usize) < edge).count();
    &rows[above(pixels.window.rows.start)..above(pixels.window.rows.end)]
}

/// Each column gathers its shares of a row of bins in registers, because stores are what a CPU has least of.
///
/// A pixel is `per_pixel` groups.
#[inline(always)]
pub(super) fn interleaved<S: Simd, F: Real>(
    simd: S,
    taps: RoiTaps<F>,
    grads: Bins<F>,
    (pixels, per_pixel): (&Pixels, usize),
    sums: &mut [F],
    prefetcher: Prefetcher,
) {
    let (sums, row_groups) = (groups_mut(sums), pixels.row_stride / GROUP);
    let (values, bin_groups) = (groups(grads.values), grads.stride / GROUP);
    for bin_row in 0..taps.rows.bins {
        let first_bin = bin_row * taps.columns.bins;
        let (values, prefetcher) = (&values[first_bin * bin_groups..], prefetcher.skip(first_bin));
        let (rows, mut fetched) = (covered(taps.rows.of(bin_row), pixels), 0);
        if rows.is_empty() {
            continue;
        }
        for shares in taps.shares.chunk_by(|a, b| a.column == b.column) {
            let (column, reached) = (shares[0].column as usize * per_pixel, shares[shares.len() - 1].bin as usize + 1);
            for group in 0..per_pixel {
                (fetched..reached).for_each(|bin| prefetcher.fetch(bin, group));
                let mut total = [V::<F, S>::splat(simd, F::ZERO); 2];
                for share in shares {
                    total = plus_scaled(simd, total, share.weight, &values[share.bin as usize * bin_groups + group]);
                }
                for row in rows {
                    let sum = &mut sums[(row.pixel as usize - pixels.window.rows.start) * row_groups + column + group];
                    let weight = Vector::splat(simd, row.weight);
                    for half in 0..2 {
                        total[half].mul_add(weight, Vector::load(simd, &sum[half])).store(&mut sum[half]);
                    }
                }
            }
            fetched = reached;
        }
    }
}

#[inline(always)]
fn plus_scaled<S: Simd, F: Real>(simd: S, [low, high]: [V<F, S>; 2], weight: F, group: &Group<F>) -> [V<F, S>; 2] {
    let weight = Vector::splat(simd, weight);
    [V::<F, S>::load(simd, &group[0]).mul_add(weight, low), V::<F, S>::load(simd, &group[1]).mul_add(weight, high)]
}

/// A row of bins is spread over a line, which is then added to each of its rows. `line` has room for `taps.slots`.
#[inline(always)]
pub(super) fn planar<S: Simd, F: Real>(
    simd: S,
    taps: RoiTaps<F>,
    grads: Bins<F>,
    pixels: &Pixels,
    line: &mut [F],
    sums: &mut [F],
) {
    let (columns, line) = (taps.columns, &mut line[..taps.slots]);
    for bin_row in 0..taps.rows.bins {
        let rows = covered(taps.rows.of(bin_row), pixels);
        if rows.is_empty() {
            continue;
        }
        for channel in 0..pixels.depth {
            line.fill(F::ZERO);
            for bin in 0..columns.bins {
                let grad = grads.values[(bin_row * columns.bins + bin) * grads.stride + channel];
                columns.padded(bin).iter().for_each(|tap| line[tap.slot as usize] += tap.weight * grad);
            }
            for row in rows {
                let offset = channel * pixels.channel_stride + pixels.row_offset(row.pixel as usize);
                let mut used = 1;
                for stretch in taps.stretches {
                    let target = &mut sums[offset + stretch.start..][..stretch.len()];
                    add_scaled(simd, &line[used..][..stretch.len()], row.weight, target);
                    used += stretch.len();
                }
            }
        }
    }
}
