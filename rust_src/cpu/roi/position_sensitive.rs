//! Forward and backward of a linear RoI operator in which each bin reads channels of its own.
//!
//! A task has one bin of many RoIs, so its results lie far apart in the pooled tensor. They go through a copy laid out
//! as `[bin, RoI, channel]`, which is transposed once.

use fearless_simd::Simd;

use super::weights::{Tap, Weights};
use super::{GROUP, Order, Pixels, Workload, backward, forward, groups, groups_mut};
use crate::cpu::copy::copy_in_parallel;
use crate::cpu::simd::dispatch;
use crate::cpu::vector::{V, Vector};
use crate::geometry::roi::RoiSet;
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::{Layout, Tiles};
use crate::{Result, View, ViewMut};

fn workload<'a, F>(set: &'a RoiSet, weights: &'a Weights<F>) -> Workload<'a> {
    Workload { parts: set.bins[0] * set.bins[1], ..Workload::new(set, &weights.footprints) }
}

/// The strides of the copy, for the axes of the pooled tensor.
fn by_bin_strides(pooled: &[usize]) -> [usize; 4] {
    let bin = pooled[0] * pooled[1];
    [pooled[1], 1, pooled[3] * bin, bin]
}

/// In a channels-last map, every cache line holds channels of many bins, and each of their tasks would fetch it. One
/// transposition of the whole map costs less, unless little of it is read.
fn wants_planar_copy(map: &Layout, workload: &Workload) -> bool {
    workload.parts > 1 && map.strides()[1] == 1 && map.shape()[2] * map.shape()[3] > 1
}

/// Puts the rows of a map first, which is the best axis to share between tasks.
const ROWS_FIRST: [usize; 4] = [2, 0, 1, 3];

pub(crate) fn forward<F: Real>(set: &RoiSet, maps: &[View], output: ViewMut) -> Result<()> {
    let weights = Weights::<F>::new(set)?;
    let workload = workload(set, &weights);
    let (mut maps, mut planar) = ([maps[0]], None);
    let (shape, reads) = (
        maps[0].layout().dims::<4>("input", "[N, C, H, W]")?,
        weights.footprints.iter().map(|footprint| footprint.reads),
    );
    if wants_planar_copy(maps[0].layout(), &workload)
        && reads.sum::<usize>() / workload.bins > shape[0] * shape[2] * shape[3] / 8
    {
        let planar = planar.insert(Scratch::<F>::new(&shape)?);
        copy_in_parallel(maps[0].permute(ROWS_FIRST), ViewMut::new(planar, &shape)?.permute(ROWS_FIRST))?;
        maps[0] = View::new(planar, &shape)?;
    }
    let schedule = forward::Schedule::new::<F>(&workload, &maps)?;
    let mut by_bin = Scratch::<F>::new(output.shape())?;
    let shape = [workload.bins, set.rois.len(), output.shape()[1]];
    let tiles = Tiles::new(ViewMut::new(&mut by_bin, &shape)?.permute([1, 2, 0]), [1, schedule.width, 1])?;
    schedule.run::<F>(&|data, pixels, block, rois| {
        let (row, column) = (block.part / set.bins[1], block.part % set.bins[1]);
        dispatch!(simd => for &roi in rois {
            let target: &mut [F] = tiles.claim([roi, block.index, block.part]).into_slice().expect("channels are adjacent");
            match weights.of(roi) {
                Some(taps) => for (group, target) in target.chunks_mut(GROUP).enumerate() {
                    let data = &data[group * GROUP * pixels.channel_stride..];
                    pool_bin(simd, [taps.rows.of(row), taps.columns.of(column)], data, pixels, target);
                },
                None => target.fill(set.rois[roi].value_without_pixels()),
            }
        });
        Ok(())
    })?;
    copy_in_parallel(View::with_strides(&by_bin, output.shape(), &by_bin_strides(output.shape()))?, output)
}

#[inline(always)]
fn pool_bin<S: Simd, F: Real>(simd: S, [rows, columns]: [&[Tap<F>]; 2], data: &[F], pixels: &Pixels, target: &mut [F]) {
    if pixels.order == Order::Planar {
        for (channel, target) in target.iter_mut().enumerate() {
            let pixel = |row: &Tap<F>, column: &Tap<F>| {
                data[channel * pixels.channel_stride
                    + pixels.row_offset(row.pixel as usize)
                    + pixels.column_offset(column.pixel as usize)]
            };
            let line = |row| columns.iter().fold(F::ZERO, |sum, column| sum + column.weight * pixel(row, column));
            *target = rows.iter().fold(F::ZERO, |sum, row| sum + row.weight * line(row));
        }
        return;
    }
    let zero = V::<F, S>::splat(simd, F::ZERO);
    let mut sums = [zero; 2];
    for row in rows {
        // A row is summed on its own first, which keeps rounding errors small in a large bin.
        let mut line = [zero; 2];
        for column in columns {
            let start = pixels.row_offset(row.pixel as usize) + pixels.column_offset(column.pixel as usize);
            let (values, weight) = (&groups(&data[start..][..GROUP])[0], Vector::splat(simd, column.weight));
            for half in 0..2 {
                line[half] = V::<F, S>::load(simd, &values[half]).mul_add(weight, line[half]);
            }
        }
        for half in 0..2 {
            sums[half] = line[half].mul_add(Vector::splat(simd, row.weight), sums[half]);
        }
    }
    let mut group = [[F::ZERO; GROUP / 2]; 2];
    for half in 0..2 {
        sums[half].store(&mut group[half]);
    }
    target.copy_from_slice(&group.as_flattened()[..target.len()]);
}

pub(crate) fn backward<F: Real>(set: &RoiSet, grad_output: View, mut grad_maps: Vec<ViewMut>) -> Result<()> {
    let (weights, grad_input) = (Weights::<F>::new(set)?, grad_maps.remove(0));
    let workload = workload(set, &weights);
    if !wants_planar_copy(grad_input.layout(), &workload) {
        return spread(set, &weights, &workload, grad_output, grad_input);
    }
    let mut planar = Scratch::<F>::new(grad_input.shape())?;
    spread(set, &weights, &workload, grad_output, ViewMut::new(&mut planar, grad_input.shape())?)?;
    copy_in_parallel(View::new(&planar, grad_input.shape())?.permute(ROWS_FIRST), grad_input.permute(ROWS_FIRST))
}

fn spread<F: Real>(
    set: &RoiSet,
    weights: &Weights<F>,
    workload: &Workload,
    grad_output: View,
    grad_input: ViewMut,
) -> Result<()> {
    let schedule = backward::Schedule::new(workload, &[*grad_input.layout()]);
    // A whole group is read from any channel. What lies past a block's own channels lands in padding.
    let (len, strides) = (grad_output.layout().len(), by_bin_strides(grad_output.shape()));
    let mut by_bin = Scratch::<F>::new(&[len + GROUP])?;
    by_bin[len..].fill(F::ZERO);
    copy_in_parallel(grad_output, ViewMut::with_strides(&mut by_bin, grad_output.shape(), &strides)?)?;
    schedule.run::<F>(vec![grad_input], &|sums, pixels, block, rois| {
        let (row, column) = (block.part / set.bins[1], block.part % set.bins[1]);
        let grads = &by_bin[block.part * strides[3] + block.index * schedule.width..];
        dispatch!(simd => for &roi in rois {
            if let Some(taps) = weights.of(roi) {
                spread_bin(simd, [taps.rows.of(row), taps.columns.of(column)], &grads[roi * strides[0]..][..GROUP], pixels, sums);
            }
        });
        Ok(())
    })
}

#[inline(always)]
fn spread_bin<S: Simd, F: Real>(
    simd: S,
    [rows, columns]: [&[Tap<F>]; 2],
    grads: &[F],
    pixels: &Pixels,
    sums: &mut [F],
) {
    let group = &groups(grads)[0];
    let vectors = [V::<F, S>::load(simd, &group[0]), V::<F, S>::load(simd, &group[1])];
    for row in rows.iter().filter(|row| pixels.window.rows.contains(&(row.pixel as usize))) {
        for column in columns {
            let start = pixels.row_offset(row.pixel as usize) + pixels.column_offset(column.pixel as usize);
            let weight = row.weight * column.weight;
            if pixels.order == Order::Planar {
                (0..pixels.channels)
                    .for_each(|channel| sums[start + channel * pixels.channel_stride] += weight * grads[channel]);
                continue;
            }
            let target = &mut groups_mut(&mut sums[start..][..GROUP])[0];
            for half in 0..2 {
                vectors[half]
                    .mul_add(Vector::splat(simd, weight), Vector::load(simd, &target[half]))
                    .store(&mut target[half]);
            }
        }
    }
}
