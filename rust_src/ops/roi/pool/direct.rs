//! RoI max pooling when there is little to do for each RoI. See [`Direct`].

use crate::cpu::copy::RowMajor;
use crate::ops::roi::direct::{Direct, Plane, can_write, zeroed};
use crate::ops::roi::regions::RoiSet;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

pub(super) fn forward<F: Real>(direct: &Direct, input: View, output: ViewMut, argmax: Option<ViewMut>) -> Result<()> {
    let width = input.shape()[3];
    direct.pool(&[input], output, argmax, |plane: Plane<F>, rows, columns| {
        let (Some(&(top, _)), Some(&(left, _))) = (rows.first(), columns.first()) else { return (F::ZERO, -1) };
        let (mut best, mut place) = (F::NAN, (top, left));
        for &(y, _) in rows {
            for &(x, _) in columns {
                let value = plane.at(y, x);
                let is_better = (value > best) | (best.is_nan() & !value.is_nan());
                (best, place) = std::hint::select_unpredictable(is_better, (value, (y, x)), (best, place));
            }
        }
        (best, (place.0 as usize * width + place.1 as usize) as i32)
    })
}

/// Whether one plain pass beats tasks that each have a block of channels.
pub(super) fn suits_backward<F: Real>(pooled: &Layout, map: &Layout) -> bool {
    let (&[_, channels, rows, columns], strides) = (pooled.shape(), map.strides()) else { return false };
    let is_little = channels.min(32) * rows * columns < 600 || pooled.len() < 20_000 + map.len() / 2;
    let has_even_pixels = map.shape()[2] == 1 || map.shape()[3] == 1 || strides[2] == map.shape()[3] * strides[3];
    is_little && has_even_pixels && can_write::<F>(map)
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
