//! A few channels of an image, read where they lie and in their own dtype.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u32x8};
use half::{bf16, f16};

use super::cpu::Normalisation;
use crate::View;
use crate::cpu::convert::Stored;
use crate::dtype::Scalar;
use crate::real::{Real, V};
use crate::vector::{LANES, Vector};

/// Channels that are cropped together.
pub(crate) const CHANNELS: usize = 4;

pub(crate) type Octet<T, S> = <<T as Stored>::Real as Real>::Octet<S>;

pub(crate) struct Image<'a, T: Pixel> {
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

impl<'a, T: Pixel> Image<'a, T> {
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

/// What images are made of.
pub(crate) trait Pixel: Stored {
    #[inline(always)]
    fn load_vector<S: Simd>(simd: S, values: &[Self; LANES]) -> V<Self::Real, S> {
        let mut wide = [Self::Real::ZERO; LANES];
        for (wide, values) in wide.as_chunks_mut::<8>().0.iter_mut().zip(values.as_chunks().0) {
            Self::load(simd, values).store_slice(wide);
        }
        Vector::load(simd, &wide)
    }

    /// Each channel of the pixels at eight offsets.
    #[inline(always)]
    fn gather<S: Simd>(simd: S, image: &Image<Self>, at: &[u64; 8]) -> [Octet<Self, S>; CHANNELS] {
        gather_one_by_one(simd, image, at)
    }
}

#[inline(always)]
fn gather_one_by_one<S: Simd, T: Pixel>(simd: S, image: &Image<T>, at: &[u64; 8]) -> [Octet<T, S>; CHANNELS] {
    let mut channels = [Octet::<T, S>::splat(simd, T::Real::ZERO); CHANNELS];
    for (nth, channel) in channels.iter_mut().enumerate() {
        if nth < image.channels {
            let (plane, mut values) = (&image.data[image.offsets[nth]..], [T::zeroed(); 8]);
            for lane in 0..8 {
                values[lane] = plane[at[lane] as usize];
            }
            *channel = T::load(simd, &values);
        }
    }
    channels
}

impl Pixel for f16 {}
impl Pixel for bf16 {}
impl Pixel for f64 {}

impl Pixel for f32 {
    #[inline(always)]
    fn load_vector<S: Simd>(simd: S, values: &[Self; LANES]) -> V<f32, S> {
        Vector::load(simd, values)
    }
}

impl Pixel for u8 {
    #[inline(always)]
    fn load_vector<S: Simd>(simd: S, values: &[Self; LANES]) -> V<f32, S> {
        let mut wide = [0.0; LANES];
        for lane in 0..LANES {
            wide[lane] = values[lane].into();
        }
        Vector::load(simd, &wide)
    }

    /// One load of four bytes brings all the channels of a pixel, if they are adjacent.
    #[inline(always)]
    fn gather<S: Simd>(simd: S, image: &Image<Self>, at: &[u64; 8]) -> [f32x8<S>; CHANNELS] {
        if image.depth >= size_of::<u32>() {
            return gather_one_by_one(simd, image, at);
        }
        let mut words = [0; 8];
        for lane in 0..8 {
            let rest = &image.data[at[lane] as usize..];
            words[lane] = rest.first_chunk().map_or_else(|| last_word(rest), |&bytes| u32::from_le_bytes(bytes));
        }
        let (words, mut channels) = (u32x8::simd_from(simd, words), [f32x8::splat(simd, 0.0); CHANNELS]);
        for (channel, &offset) in channels.iter_mut().zip(&image.offsets) {
            let bytes: fearless_simd::i32x8<S> = ((words >> (8 * offset as u32)) & 0xff).bitcast();
            *channel = bytes.to_float();
        }
        channels
    }
}

/// The last bytes of an image, padded.
#[cold]
fn last_word(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))
}
