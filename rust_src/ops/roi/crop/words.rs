//! Plain bilinear crops of bytes whose channels lie together, as a camera's frames do.
//!
//! The two pixels that a column reads in a row then fit one word of eight bytes. Those are picked out one by one, and a
//! mask gives each channel of a vector of them. Only the sampled pixels are touched, however much the box is shrunk.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u64x4};

use super::columns::span;
use super::image::Image;
use crate::cpu::convert::Stored;
use crate::cpu::simd::dispatch;
use crate::dtype::{DType, Scalar};
use crate::memory::{self, Scratch, prefetch};
use crate::ops::roi::bins::Taps;
use crate::tensor::Tiles;
use crate::{Result, ViewMut};

const WORD: usize = size_of::<u64>();
/// The columns in a vector. With sixteen, AVX2 would run out of registers.
const COLUMNS: usize = 8;
/// Transposing is faster for a box that is narrower than this or than its crop, as its work follows the box.
const FEWEST_PIXELS: usize = 96;

/// How to resample a row.
pub(super) struct Words {
    /// Of each column's left pixel, in bytes from the start of a row. The other one is the next.
    offsets: Scratch<[u32; COLUMNS]>,
    /// Those of the left pixels, and those of the right.
    weights: Scratch<[[f32; COLUMNS]; 2]>,
    /// The bytes of a row that are read, which end beyond its last pixel.
    len: usize,
}

impl Words {
    /// `None` unless this way is possible, and the faster one. `target` is `[channel, row, column]`.
    pub fn new<T: Stored>(image: &Image<T>, rows: &[Taps], columns: &[Taps], target: &ViewMut) -> Result<Option<Self>> {
        let (step, layout) = (image.strides[1], target.layout());
        let is_bilinear = |taps: &Taps| taps.len() < 2 || (taps.len() == 2 && taps[0].0 + 1 == taps[1].0);
        // A fourth byte would be the sign of its lane.
        let fits = T::DTYPE == DType::U8 && image.depth < 3 && step <= WORD / 2 && image.skipped == 0;
        let has_lines = layout.dtype == DType::F32 && layout.strides()[2] == 1 && matches!(image.channels, 1 | 3);
        let is_wide = || span(columns.iter().copied()).len() >= columns.len().max(FEWEST_PIXELS);
        if !(fits && has_lines && is_wide() && rows.iter().chain(columns).all(is_bilinear)) {
            return Ok(None);
        }
        let (vectors, mut last) = ([columns.len().div_ceil(COLUMNS)], 0);
        let mut words = Self { offsets: Scratch::zeroed(&vectors)?, weights: Scratch::zeroed(&vectors)?, len: 0 };
        for ((columns, offsets), weights) in columns.chunks(COLUMNS).zip(&mut *words.offsets).zip(&mut *words.weights) {
            for (lane, taps) in columns.iter().enumerate() {
                let start = taps.first().map_or(0, |tap| tap.0 as usize * step);
                (offsets[lane], last) = (start as u32, last.max(start));
                weights.iter_mut().zip(*taps).for_each(|(weights, tap)| weights[lane] = tap.1 as f32);
            }
        }
        words.len = last + WORD;
        Ok(u32::try_from(last).is_ok().then_some(words))
    }

    pub fn resize<T: Stored>(&self, image: &Image<T>, rows: &[Taps], target: ViewMut) -> Result<()> {
        let planes = Tiles::new(target, [1])?;
        let plane = |channel| planes.claim([channel]).select(0, 0);
        match image.channels {
            1 => self.resize_channels(image, rows, [plane(0)]),
            _ => self.resize_channels(image, rows, [0, 1, 2].map(plane)),
        }
    }

    fn resize_channels<T: Stored, const C: usize>(
        &self,
        image: &Image<T>,
        rows: &[Taps],
        mut planes: [ViewMut; C],
    ) -> Result<()> {
        let data: &[u8] = bytemuck::cast_slice(image.data);
        let channels: [Channel; C] = std::array::from_fn(|nth| Channel {
            mask: 255 << (8 * image.offsets[nth]),
            scale: 1.0 / (1 << (8 * image.offsets[nth])) as f32,
            mean: image.mean[nth].to_f64() as f32,
            factor: image.factor[nth].to_f64() as f32,
        });
        let (mut words, mut padded) = (Scratch::new(&[self.offsets.len()])?, [Vec::new(), Vec::new()]);
        for (nth, taps) in rows.iter().enumerate() {
            // A row that reads nothing takes the first with no weight.
            let (upper, lower) = (taps.first().copied().unwrap_or_default(), taps.last().copied().unwrap_or_default());
            let mut sources = [upper, lower].map(|tap| &data[tap.0 as usize * image.strides[0]..]);
            for (source, padded) in sources.iter_mut().zip(&mut padded).filter(|(source, _)| source.len() < self.len) {
                *padded = memory::zeroed(self.len)?;
                padded[..source.len()].copy_from_slice(source);
                *source = padded;
            }
            let lines =
                planes.each_mut().map(|plane| plane.reborrow().select(0, nth).into_slice().expect("`new` has checked"));
            let (step, weights) = (image.strides[1], [upper.1 as f32, lower.1 as f32]);
            let next = rows.get(nth + 1).and_then(|taps| taps.first()).map_or(0, |tap| tap.0.saturating_sub(upper.0));
            let ahead = next as usize * image.strides[0];
            if taps.len() == 2 {
                self.pick(sources, ahead, &mut words);
                dispatch!(simd => self.blend(simd, &words, step, weights, &channels, lines));
            } else {
                self.pick([sources[0]], ahead, &mut words);
                dispatch!(simd => self.blend(simd, &words, step, [weights[0]], &channels, lines));
            }
        }
        Ok(())
    }

    /// The next rows are so many bytes `ahead`. The hardware would start to fetch each only after missing it.
    #[inline(never)]
    fn pick<const ROWS: usize>(&self, rows: [&[u8]; ROWS], ahead: usize, words: &mut [[[u64; COLUMNS]; 2]]) {
        let rows = rows.map(|row| &row[..self.len]);
        for (offsets, words) in self.offsets.iter().zip(words) {
            for row in rows {
                prefetch(row.as_ptr().wrapping_add(ahead + offsets[0] as usize));
                prefetch(row.as_ptr().wrapping_add(ahead + offsets[COLUMNS / 2] as usize));
            }
            for (lane, start) in offsets.iter().map(|&offset| offset as usize).enumerate() {
                for row in 0..ROWS {
                    words[row][lane] =
                        u64::from_le_bytes(rows[row][start..start + WORD].try_into().expect("it is a word"));
                }
            }
        }
    }

    /// Fills a line for each channel. `step` is the bytes from a word's left pixel to its right one.
    #[inline(always)]
    fn blend<S: Simd, const ROWS: usize, const C: usize>(
        &self,
        simd: S,
        words: &[[[u64; COLUMNS]; 2]],
        step: usize,
        by_row: [f32; ROWS],
        channels: &[Channel; C],
        lines: [&mut [f32]; C],
    ) {
        let (lines, mut tails) = (lines.map(|line| line.as_chunks_mut::<COLUMNS>()), [[0.0; COLUMNS]; C]);
        for (vector, (words, by_side)) in words.iter().zip(&*self.weights).enumerate() {
            let mut sums = [f32x8::splat(simd, 0.0); C];
            for row in 0..ROWS {
                let (first, second) = words[row].split_at(COLUMNS / 2);
                let (first, second) = (u64x4::from_slice(simd, first), u64x4::from_slice(simd, second));
                let lefts = first.bitcast::<i32x8<S>>().unzip_low(second.bitcast::<i32x8<S>>());
                let shift = 8 * step as u32;
                let rights = (first >> shift).bitcast::<i32x8<S>>().unzip_low((second >> shift).bitcast::<i32x8<S>>());
                for (pixels, weights) in [(lefts, by_side[0]), (rights, by_side[1])] {
                    let weights = f32x8::simd_from(simd, weights) * by_row[row];
                    for (sum, channel) in sums.iter_mut().zip(channels) {
                        *sum = (pixels & channel.mask).to_float::<f32x8<S>>().mul_add(weights, *sum);
                    }
                }
            }
            for nth in 0..C {
                let (Channel { scale, mean, factor, .. }, target) = (channels[nth], lines[nth].0.get_mut(vector));
                (sums[nth].mul_add(scale, -mean) * factor).store_slice(target.unwrap_or(&mut tails[nth]));
            }
        }
        for ((_, rest), tail) in lines.into_iter().zip(tails).filter(|((_, rest), _)| !rest.is_empty()) {
            rest.copy_from_slice(&tail[..rest.len()]);
        }
    }
}

#[derive(Clone, Copy)]
struct Channel {
    /// Its byte of a pixel is summed where it lies, and the `scale` then moves it down.
    mask: i32,
    scale: f32,
    mean: f32,
    factor: f32,
}
