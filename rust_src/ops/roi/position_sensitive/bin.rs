//! One bin of one RoI, on at most a group of channels.

use fearless_simd::Simd;

use crate::cpu::copy::copy_in_parallel;
use crate::memory::Scratch;
use crate::ops::roi::bins::LONG_RUN;
use crate::ops::roi::schedule::{GROUP, Order, Pixels, groups, groups_mut};
use crate::ops::roi::weights::Tap;
use crate::real::{Real, V};
use crate::vector::Vector;
use crate::{Result, View, ViewMut};

/// Where `columns` start in a row, if they are many and lie side by side. A loop over them then needs no indices.
#[inline(always)]
fn adjacent<F>(columns: &[Tap<F>], pixels: &Pixels) -> Option<usize> {
    let (first, last) = (columns.first()?.pixel as usize, columns.last()?.pixel as usize);
    (pixels.pixel_stride == 1 && columns.len() >= LONG_RUN && first + columns.len() == last + 1)
        .then(|| pixels.column_offset(first))
}

/// Adds the weighted pixels to `sums`, which has `pixels.depth` places.
#[inline(always)]
pub(super) fn pool<S: Simd, F: Real>(
    simd: S,
    [rows, columns]: [&[Tap<F>]; 2],
    data: &[F],
    pixels: &Pixels,
    sums: &mut [F],
) {
    let offset = |row: &Tap<F>, column: &Tap<F>| {
        pixels.row_offset(row.pixel as usize) + pixels.column_offset(column.pixel as usize)
    };
    if pixels.order == Order::Planar {
        if let Some(start) = adjacent(columns, pixels) {
            for (channel, sum) in sums.iter_mut().enumerate() {
                for row in rows {
                    let line = &data[channel * pixels.channel_stride + pixels.row_offset(row.pixel as usize) + start..];
                    *sum += row.weight
                        * columns.iter().zip(line).fold(F::ZERO, |sum, (tap, &value)| sum + tap.weight * value);
                }
            }
            return;
        }
        // Four channels at a time share the work of finding each pixel. Past the last channel, it is read again.
        for (nth, sums) in sums.chunks_mut(4).enumerate() {
            let planes =
                [0, 1, 2, 3].map(|channel| &data[(4 * nth + channel.min(sums.len() - 1)) * pixels.channel_stride..]);
            let mut totals = [F::ZERO; 4];
            for row in rows {
                let mut line = [F::ZERO; 4];
                for column in columns {
                    let at = offset(row, column);
                    (0..4).for_each(|channel| line[channel] += column.weight * planes[channel][at]);
                }
                (0..4).for_each(|channel| totals[channel] += row.weight * line[channel]);
            }
            sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
        }
        return;
    }
    let target = &mut groups_mut(sums)[0];
    let mut sums = [V::<F, S>::load(simd, &target[0]), V::<F, S>::load(simd, &target[1])];
    for row in rows {
        // A row is summed on its own first, which keeps rounding errors small in a large bin.
        let mut line = [V::<F, S>::splat(simd, F::ZERO); 2];
        for column in columns {
            let (values, weight) =
                (&groups(&data[offset(row, column)..][..GROUP])[0], Vector::splat(simd, column.weight));
            for half in 0..2 {
                line[half] = V::<F, S>::load(simd, &values[half]).mul_add(weight, line[half]);
            }
        }
        for half in 0..2 {
            sums[half] = line[half].mul_add(Vector::splat(simd, row.weight), sums[half]);
        }
    }
    for half in 0..2 {
        sums[half].store(&mut target[half]);
    }
}

/// `grad_output` with `strides`, which keep channels adjacent, and with room to read a whole group from any channel.
pub(super) fn padded_gradient<F: Real>(grad_output: View, strides: [usize; 4]) -> Result<Scratch<F>> {
    let len = grad_output.layout().len();
    let mut grads = Scratch::<F>::new(&[len + GROUP])?;
    grads[len..].fill(F::ZERO);
    copy_in_parallel(grad_output, ViewMut::with_strides(&mut grads, grad_output.shape(), &strides)?)?;
    Ok(grads)
}

/// The transpose of [`pool`]. What `grads` has past the block's own channels lands in the padding of `sums`.
#[inline(always)]
pub(super) fn spread<S: Simd, F: Real>(
    simd: S,
    [rows, columns]: [&[Tap<F>]; 2],
    grads: &[F],
    pixels: &Pixels,
    sums: &mut [F],
) {
    let group = &groups(&grads[..GROUP])[0];
    let vectors = [V::<F, S>::load(simd, &group[0]), V::<F, S>::load(simd, &group[1])];
    let start = adjacent(columns, pixels);
    for row in rows.iter().filter(|row| pixels.window.rows.contains(&(row.pixel as usize))) {
        if let Some(start) = start {
            for (channel, &grad) in grads[..pixels.channels].iter().enumerate() {
                let line = &mut sums[channel * pixels.channel_stride + pixels.row_offset(row.pixel as usize) + start..];
                columns.iter().zip(line).for_each(|(tap, sum)| *sum += tap.weight * (row.weight * grad));
            }
            continue;
        }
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
