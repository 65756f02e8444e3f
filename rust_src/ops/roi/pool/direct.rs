//! The gradient of RoI max pooling, added straight to the map when the bins are few beside its pixels.

use crate::cpu::copy::RowMajor;
use crate::ops::roi::direct::zeroed;
use crate::ops::roi::regions::RoiSet;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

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
