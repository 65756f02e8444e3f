//! A few channels of an image, read where they lie and in their own dtype.

use std::ops::Range;

use crate::View;
use crate::cpu::convert::Stored;
use crate::dtype::Scalar;

/// Channels that are cropped together.
pub(crate) const CHANNELS: usize = 4;

/// What happens to the channels between the image and the output.
pub(crate) struct Normalisation<'a> {
    /// One number, or one for each channel of the output.
    pub mean: &'a [f64],
    pub std: &'a [f64],
    pub reverses_channels: bool,
}

impl Normalisation<'_> {
    pub const NONE: Self = Self { mean: &[0.0], std: &[1.0], reverses_channels: false };

    /// For [`CHANNELS`] channels of the output from `first` on: what is subtracted, and the factor after that.
    pub fn of(&self, first: usize) -> [[f64; CHANNELS]; 2] {
        let each = |values: &[f64]| std::array::from_fn(|nth| values[(first + nth).min(values.len() - 1)]);
        [each(self.mean), each(self.std).map(f64::recip)]
    }

    /// The part of `map` that these `channels` of the output come from. Its channels are on `axis`.
    pub fn source<'a>(&self, map: View<'a>, axis: usize, channels: Range<usize>) -> View<'a> {
        let all = map.shape()[axis];
        map.narrow(axis, if self.reverses_channels { all - channels.end..all - channels.start } else { channels })
    }
}

pub(crate) struct Image<'a, T: Stored> {
    pub data: &'a [T],
    /// Of a row and of a column.
    pub strides: [usize; 2],
    /// What is subtracted from a pixel's offset, because `data` starts later than pixel (0, 0).
    pub skipped: usize,
    pub channels: usize,
    /// Of each channel of the output, from its pixel. The least is 0.
    pub offsets: [usize; CHANNELS],
    /// The largest of those.
    pub depth: usize,
    pub mean: [T::Real; CHANNELS],
    pub factor: [T::Real; CHANNELS],
}

impl<'a, T: Stored> Image<'a, T> {
    /// `map` is `[channel, row, column]`, and starts at the row and column `origin`. It is the source of the output's
    /// channels from `first` on. `None` unless all of its span may be read.
    pub fn new(map: View<'a>, origin: [usize; 2], normalisation: &Normalisation, first: usize) -> Option<Self> {
        let (channels, &[by_channel, down, across]) = (map.shape()[0], map.layout().strides()) else { return None };
        // The stride of an axis of size 1 is arbitrary.
        let strides = [if map.shape()[1] > 1 { down } else { 0 }, if map.shape()[2] > 1 { across } else { 0 }];
        let place = |nth: usize| if normalisation.reverses_channels { channels - 1 - nth } else { nth };
        let [mean, factor] = normalisation.of(first).map(|values| values.map(T::Real::from_f64));
        Some(Self {
            data: map.span()?,
            strides,
            skipped: origin[0] * strides[0] + origin[1] * strides[1],
            channels,
            offsets: std::array::from_fn(|nth| place(nth.min(channels - 1)) * by_channel),
            depth: (channels - 1) * by_channel,
            mean,
            factor,
        })
    }
}
