//! Upright crops that resample each row of the image once, and blend those lines straight into the output.
//!
//! That is mostly faster than transposing, wherever there is a quick way to pick out the pixels of a row.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::image::Image;
use crate::cpu::convert::Stored;
use crate::cpu::simd::dispatch;
use crate::dtype::{DType, Scalar};
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::Taps;
use crate::tensor::Tiles;
use crate::vector::{LANES, Lanes};
use crate::{Result, ViewMut};

/// With more rows for one of the output, transposing is faster.
const MOST_ROWS: usize = 8;

/// A way to resample a row of `u8` or `f32`.
pub(super) trait Resampler {
    fn reach(&self) -> Reach;

    /// Fills `line` from the [`Reach`] of a row, in which the `channels` have these offsets. A row that will soon be
    /// wanted is so many bytes `ahead`: the hardware does not follow short runs from row to row.
    fn resample<S: Simd, T: Stored, const C: usize>(
        &mut self,
        simd: S,
        bytes: &[u8],
        channels: [usize; C],
        ahead: usize,
        line: &mut [[Lanes<f32>; C]],
    );
}

/// The bytes of a row that are read, which end beyond its last pixel.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub first: usize,
    pub len: usize,
    /// Whether all channels come from the same bytes. If not, each has as many from its own offset on.
    pub is_shared: bool,
}

impl Reach {
    /// For the end of the image, past which nothing may be read. Returns where the `channels` of `bytes` are in `padded`.
    #[cold]
    fn pad<const C: usize>(self, bytes: &[u8], channels: [usize; C], padded: &mut Vec<u8>) -> Result<[usize; C]> {
        padded.clear();
        memory::reserve(padded, C * self.len)?;
        let offsets = channels.map(|offset| if self.is_shared { offset } else { 0 });
        for (nth, (channel, offset)) in channels.into_iter().zip(offsets).enumerate() {
            padded.extend(bytes[channel - offset..].iter().take(self.len));
            padded.resize((nth + 1) * self.len, 0);
        }
        Ok(std::array::from_fn(|nth| if self.is_shared { offsets[nth] } else { nth * self.len }))
    }
}

/// `target` is `[channel, row, column]`.
pub(super) fn suits(rows: &[Taps], target: &ViewMut) -> bool {
    let has_lines = target.dtype() == DType::F32 && target.layout().strides()[2] == 1;
    has_lines && rows.iter().all(|taps| taps.len() <= MOST_ROWS)
}

pub(super) fn resize<T: Stored>(
    mut across: impl Resampler,
    image: &Image<T>,
    rows: &[Taps],
    target: ViewMut,
) -> Result<()> {
    let planes = Tiles::new(target, [1])?;
    let plane = |channel| planes.claim([channel]).select(0, 0);
    if image.channels == 3 {
        return resize_channels(&mut across, image, 0, rows, [0, 1, 2].map(plane));
    }
    (0..image.channels).try_for_each(|channel| resize_channels(&mut across, image, channel, rows, [plane(channel)]))
}

/// Fills the `planes` of the channels from `first` on.
fn resize_channels<T: Stored, const C: usize>(
    across: &mut impl Resampler,
    image: &Image<T>,
    first: usize,
    rows: &[Taps],
    planes: [ViewMut; C],
) -> Result<()> {
    /// A row of the output asks for what is read so many later, and at least twice as many rows down in the image.
    const AHEAD: usize = 3;
    let (data, size, reach): (&[u8], _, _) = (bytemuck::cast_slice(image.data), size_of::<T>(), across.reach());
    let (vectors, row_bytes) = (planes[0].shape()[1].div_ceil(LANES), image.strides[0] * size);
    let next_row = planes[0].layout().strides()[0];
    let mut planes = planes.map(|plane| plane.into_rows::<f32>().expect("`suits` has checked"));
    let channels: [usize; C] = std::array::from_fn(|nth| image.offsets[first + nth] * size);
    let [mean, factor] =
        [image.mean, image.factor].map(|values| std::array::from_fn(|nth| values[first + nth].to_f64() as f32));
    let (origin, len) = (reach.first.wrapping_sub(image.skipped * size), reach.len + image.depth * size);
    // The resampled rows that are in use.
    let mut lines = Scratch::<Lanes<f32>>::new(&[MOST_ROWS, vectors, C])?;
    let (lines, mut held, mut padded) = (lines.as_chunks_mut::<C>().0, Held::default(), Vec::new());
    let mut sources = [(0, 0.0); MOST_ROWS];
    dispatch!(simd => {
        for (nth, taps) in rows.iter().enumerate() {
            let later = rows.get(nth + AHEAD).and_then(|taps| taps.first()).map_or(0, |tap| tap.0);
            for (source, &(row, weight)) in sources.iter_mut().zip(*taps) {
                let (slot, is_new) = held.slot_for(row, taps);
                *source = (slot * vectors, weight as f32);
                if !is_new {
                    continue;
                }
                let ahead = (later.saturating_sub(taps[0].0) as usize).max(2 * AHEAD) * row_bytes;
                let bytes = &data[origin.wrapping_add(row as usize * row_bytes)..];
                let (bytes, channels) = match bytes.get(..len) {
                    Some(bytes) => (bytes, channels),
                    None => {
                        let channels = reach.pad(bytes, channels, &mut padded)?;
                        (&padded[..], channels)
                    }
                };
                across.resample::<_, T, C>(simd, bytes, channels, ahead, &mut lines[slot * vectors..][..vectors]);
            }
            for channel in 0..C {
                let (output, scaling) = (planes[channel].next().expect("it has these rows"), [mean, factor].map(|values: [f32; C]| values[channel]));
                // Constant counts let the common cases unroll.
                match sources[..taps.len()] {
                    [a] => blend(simd, (lines, channel), [a], scaling, (output, next_row)),
                    [a, b] => blend(simd, (lines, channel), [a, b], scaling, (output, next_row)),
                    ref sources => blend(simd, (lines, channel), sources, scaling, (output, next_row)),
                }
            }
        }
        Ok(())
    })
}

/// Which row of the image each line holds.
#[derive(Default)]
struct Held([Option<u32>; MOST_ROWS]);

impl Held {
    /// The line for `row`, and whether it has yet to be filled. No row of `taps` is given up for it.
    #[inline(always)]
    fn slot_for(&mut self, row: u32, taps: Taps) -> (usize, bool) {
        if let Some(slot) = self.0.iter().position(|&held| held == Some(row)) {
            return (slot, false);
        }
        let is_free = |held: &Option<u32>| taps.iter().all(|tap| Some(tap.0) != *held);
        let slot = self.0.iter().position(is_free).expect("there are as many lines as taps");
        self.0[slot] = Some(row);
        (slot, true)
    }
}

/// Each of `sources` is the start of a line, and its weight. The next row of the output, so many elements on, is fetched.
#[inline(always)]
fn blend<S: Simd, const C: usize>(
    simd: S,
    (lines, channel): (&[[Lanes<f32>; C]], usize),
    sources: impl AsRef<[(usize, f32)]>,
    [mean, factor]: [f32; 2],
    (output, next_row): (&mut [f32], usize),
) {
    let (whole, tail) = output.as_chunks_mut::<LANES>();
    let mut last = [0.0; LANES];
    for vector in 0..whole.len() + usize::from(!tail.is_empty()) {
        prefetch(whole.as_ptr().cast::<f32>().wrapping_add(next_row + vector * LANES));
        let mut sum = f32x16::splat(simd, 0.0);
        for &(start, weight) in sources.as_ref() {
            sum = f32x16::simd_from(simd, lines[start + vector][channel]).mul_add(weight, sum);
        }
        ((sum - mean) * factor).store_slice(whole.get_mut(vector).unwrap_or(&mut last));
    }
    if !tail.is_empty() {
        tail.copy_from_slice(&last[..tail.len()]);
    }
}
