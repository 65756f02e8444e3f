//! RoI max pooling when there is little to do for each RoI. See [`Direct`].

use std::ops::Range;

use crate::cpu::copy::RowMajor;
use crate::ops::roi::direct::{Direct, Planes, zeroed};
use crate::ops::roi::regions::RoiSet;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

pub(super) fn forward<F: Real>(direct: &Direct, input: View, output: ViewMut, argmax: Option<ViewMut>) -> Result<()> {
    let width = input.shape()[3];
    direct.pool(&[input], output, argmax, |edges, roi, planes: Planes<F>, values, places| {
        let [bin_rows, bin_columns] = direct.whole_bins(roi, edges)?;
        let (bins, len) =
            (Bins { planes, width, rows: bin_rows, columns: bin_columns }, bin_rows.len() * bin_columns.len());
        for (nth, (values, places)) in
            values.chunks_mut(TOGETHER * len).zip(places.chunks_mut(TOGETHER * len)).enumerate()
        {
            match values.len() {
                all if all == len => bins.pool::<1>(nth * TOGETHER, values, places),
                all if all == 2 * len => bins.pool::<2>(nth * TOGETHER, values, places),
                _ => bins.pool::<TOGETHER>(nth * TOGETHER, values, places),
            }
        }
        Ok(())
    })
}

/// Channels that share one walk over a bin.
const TOGETHER: usize = 3;

/// Those of one RoI, on a map that is `width` pixels wide.
struct Bins<'a, F> {
    planes: Planes<'a, F>,
    width: usize,
    rows: &'a [Range<u32>],
    columns: &'a [Range<u32>],
}

impl<F: Real> Bins<'_, F> {
    /// Pools `C` channels from `first` on.
    #[inline(never)]
    fn pool<const C: usize>(&self, first: usize, values: &mut [F], places: &mut [i32]) {
        // Every bin takes as many steps across as the widest, repeating its last column: such loops are predictable.
        match self.columns.iter().map(Range::len).fold(0, usize::max) {
            ..=1 => self.pool_in_steps::<C>(first, 1, values, places),
            2 => self.pool_in_steps::<C>(first, 2, values, places),
            3 => self.pool_in_steps::<C>(first, 3, values, places),
            4 => self.pool_in_steps::<C>(first, 4, values, places),
            steps => self.pool_in_steps::<C>(first, steps, values, places),
        }
    }

    #[inline(always)]
    fn pool_in_steps<const C: usize>(&self, first: usize, steps: usize, values: &mut [F], places: &mut [i32]) {
        let (Planes { data, deeper, down, across }, bins) = (self.planes, self.rows.len() * self.columns.len());
        // With equal lengths, one check of an index serves all.
        let len = data.len() - (first + C - 1) * deeper;
        let planes: [&[F]; C] = std::array::from_fn(|nth| &data[(first + nth) * deeper..][..len]);
        for (bin_row, rows) in self.rows.iter().enumerate() {
            for (columns, bin) in self.columns.iter().zip(bin_row * self.columns.len()..) {
                let (mut best, mut place) = ([-F::INFINITY; C], [0; C]);
                for row in rows.start as usize..if columns.is_empty() { 0 } else { rows.end as usize } {
                    for step in 0..steps {
                        let column = (columns.start as usize + step).min(columns.end as usize - 1);
                        for nth in 0..C {
                            let pixel = planes[nth][row * down + column * across];
                            place[nth] = std::hint::select_unpredictable(
                                pixel > best[nth],
                                row * self.width + column,
                                place[nth],
                            );
                            best[nth] = best[nth].at_least(pixel);
                        }
                    }
                }
                for nth in 0..C {
                    let is_found = best[nth] > -F::INFINITY;
                    (values[nth * bins + bin], places[nth * bins + bin]) =
                        if is_found { (best[nth], place[nth] as i32) } else { self.lowest(planes[nth], rows, columns) };
                }
            }
        }
    }

    /// For a bin that is empty, or has only `-inf` and NaN.
    #[inline(never)]
    fn lowest(&self, plane: &[F], rows: &Range<u32>, columns: &Range<u32>) -> (F, i32) {
        if rows.is_empty() || columns.is_empty() {
            return (F::ZERO, -1);
        }
        let mut pixels =
            rows.clone().flat_map(|row| columns.clone().map(move |column| (row as usize, column as usize)));
        let first = pixels.find(|(row, column)| !plane[row * self.planes.down + column * self.planes.across].is_nan());
        let (row, column) = first.unwrap_or((rows.start as usize, columns.start as usize));
        (if first.is_some() { -F::INFINITY } else { F::NAN }, (row * self.width + column) as i32)
    }
}

/// Whether all pixels of a plane are one stride apart, as [`backward`] needs them to be.
pub(super) fn has_even_pixels(map: &Layout) -> bool {
    map.shape()[2] == 1 || map.shape()[3] == 1 || map.strides()[2] == map.shape()[3] * map.strides()[3]
}

pub(super) fn backward<F: Real>(set: &RoiSet, grad_output: View, argmax: View, grad_input: ViewMut) -> Result<()> {
    let layout = *grad_input.layout();
    let ([_, channels, height, width], strides) = (layout.dims("grad_input", "[N, C, H, W]")?, layout.strides());
    let (bins, pixel_stride) = (set.bins[0] * set.bins[1], if width == 1 { strides[2] } else { strides[3] });
    let (grads, places, sums) =
        (RowMajor::<F>::of(grad_output)?, RowMajor::<i32>::of(argmax)?, zeroed::<F>(grad_input)?);
    let mut planes = grads.chunks_exact(bins).zip(places.chunks_exact(bins));
    for roi in &set.rois {
        for (channel, (grads, places)) in planes.by_ref().take(channels).enumerate().filter(|_| roi.region.is_some()) {
            let sums = &mut sums[roi.image * strides[0] + channel * strides[1]..];
            // An empty bin's -1 is past the end too.
            for (&grad, &place) in grads.iter().zip(places).filter(|bin| (*bin.1 as usize) < height * width) {
                sums[place as usize * pixel_stride] += grad;
            }
        }
    }
    Ok(())
}
