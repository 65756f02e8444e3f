//! Turns masks of any dtype and strides into bits, reading along whichever axis is dense.

use fearless_simd::prelude::*;
use fearless_simd::{u8x64, u16x32, u32x16, u64x8};

use super::Test;
use crate::cpu::copy::RowMajor;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::prefetch;
use crate::{Element, Result, View};

/// The pixels of one `u64`. The first is its lowest bit.
pub(super) const WORD: usize = 64;
/// With fewer lines than this, transposing a square of bits costs more than picking out their pixels one by one.
const FEWEST_LINES: usize = 8;
/// A task's share of the pixels. Its bits stay in L2.
pub(super) const TASK_PIXELS: usize = 1 << 20;

/// A rough cost of packing `masks`, which memory bounds.
pub(super) fn cycles(masks: View) -> usize {
    (masks.layout().len() / 8).saturating_mul(masks.dtype().size())
}

/// Whether neighbours in memory belong to different masks, as in an `[H, W, N]` array. These pack best [`WORD`] at once.
pub(super) fn are_interleaved(masks: View) -> bool {
    let (shape, strides) = (masks.shape(), masks.layout().strides());
    shape[0] >= FEWEST_LINES && strides[0] == 1 && (strides[2] != 1 || shape[2] == 1)
}

/// Overwrites `bits`, of which each mask has an equal share. There must be at least one pixel.
pub(super) fn pack(masks: View, test: Test, bits: &mut [u64]) -> Result<()> {
    match masks.dtype().size() {
        1 => pack_as::<u8>(masks, test, bits),
        2 => pack_as::<u16>(masks, test, bits),
        4 => pack_as::<u32>(masks, test, bits),
        _ => pack_as::<u64>(masks, test, bits),
    }
}

/// Writes the bits of `word` as bytes, over as many of the first of `pixels` as there are.
#[inline(always)]
pub(crate) fn unpack<S: Simd>(simd: S, word: u64, pixels: &mut [u8]) {
    let bytes = simd.from_bitmask_mask8x64(word).select(u8x64::splat(simd, 1), u8x64::splat(simd, 0));
    match pixels.first_chunk_mut::<WORD>() {
        Some(whole) => bytes.store_slice(whole),
        None => pixels.copy_from_slice(&<[u8; WORD]>::from(bytes)[..pixels.len()]),
    }
}

/// The bits of an element, whatever its dtype.
trait Pixel: Element {
    /// Which of `pixels` pass the `test`.
    fn inside<S: Simd>(simd: S, pixels: &[Self; WORD], test: Test) -> u64;
}

macro_rules! pixels {
    ($($type:ty => $vector:ident),*) => {$(
        impl Pixel for $type {
            #[inline(always)]
            fn inside<S: Simd>(simd: S, pixels: &[Self; WORD], test: Test) -> u64 {
                const LANES: usize = 64 / size_of::<$type>();
                let mut outside = 0;
                for nth in 0..WORD / LANES {
                    let values = $vector::from_slice(simd, &pixels[nth * LANES..][..LANES]);
                    let fails = match test {
                        Test::AnyOf(bits) => (values & bits as $type).simd_eq(0),
                        Test::Within([[first, len], [other_first, other_len]]) => {
                            (values - first as $type).simd_ge(len as $type)
                                & (values - other_first as $type).simd_ge(other_len as $type)
                        }
                    };
                    outside |= fails.to_bitmask() << (nth * LANES);
                }
                !outside
            }
        }
    )*};
}
pixels!(u8 => u8x64, u16 => u16x32, u32 => u32x16, u64 => u64x8);

fn pack_as<T: Pixel>(masks: View, test: Test, bits: &mut [u64]) -> Result<()> {
    let masks = masks.reinterpret::<T>();
    let Some(elements) = masks.span::<T>() else {
        // The gaps between the elements may not be read, and whole vectors would.
        return pack_as::<T>(View::new(&RowMajor::<T>::of(masks)?, masks.shape())?, test, bits);
    };
    let (shape, strides) = (masks.shape(), masks.layout().strides());
    let [count, height, width] = [0, 1, 2].map(|axis| Axis { len: shape[axis], step: strides[axis] });
    // Rows that run on from each other are one long row.
    let (rows, row) = match (height.len, width.len) {
        (_, 1) => (width, height),
        _ if height.len == 1 || height.step == width.len * width.step => {
            (Axis { len: 1, step: 0 }, Axis { len: height.len * width.len, ..width })
        }
        _ => (height, width),
    };
    let (source, words) = (Source { elements, test }, bits.len() / count.len);
    let each_mask = bits.chunks_exact_mut(words).enumerate().map(|(nth, bits)| (source.skip(nth * count.step), bits));
    if rows.len == 1 && row.step == 1 {
        // This is parallel only when the caller is not, as for one large mask.
        let share = TASK_PIXELS / WORD;
        let tasks = each_mask.flat_map(|(mask, bits)| {
            (0..).step_by(TASK_PIXELS).zip(bits.chunks_mut(share)).map(move |(first, bits)| (mask, first, bits))
        });
        return executor::for_each(tasks, if words > 2 * share { cycles(masks) } else { 0 }, |(mask, first, bits)| {
            dispatch!(simd => mask.skip(first).pack_dense(simd, row.len - first, bits));
            Ok(())
        });
    }
    if are_interleaved(masks) {
        bits.fill(0);
        dispatch!(simd => for y in 0..rows.len {
            source.skip(y * rows.step).pack_across(simd, count.len, row, [y * row.len, words * WORD], bits);
        });
        return Ok(());
    }
    for (mask, bits) in each_mask {
        bits.fill(0);
        if rows.step == 1 && row.step != 1 && rows.len >= FEWEST_LINES {
            dispatch!(simd => mask.pack_across(simd, rows.len, row, [0, row.len], bits));
        } else {
            dispatch!(simd => mask.pack_rows(simd, rows, row, bits));
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    step: usize,
}

/// From some element to the end of the tensor. A vector may take in later elements, whose bits are then dropped.
#[derive(Clone, Copy)]
struct Source<'a, T> {
    elements: &'a [T],
    test: Test,
}

impl<T: Pixel> Source<'_, T> {
    #[inline(always)]
    fn skip(self, count: usize) -> Self {
        Self { elements: &self.elements[count..], ..self }
    }

    /// The bits of the first `len` elements, which are from 1 to [`WORD`].
    #[inline(always)]
    fn adjacent<S: Simd>(self, simd: S, len: usize) -> u64 {
        match self.elements.first_chunk() {
            Some(pixels) => T::inside(simd, pixels, self.test) & u64::MAX >> (WORD - len),
            None => self.gathered(simd, len, 1),
        }
    }

    /// The same for elements that are `step` apart.
    #[inline(always)]
    fn gathered<S: Simd>(self, simd: S, len: usize, step: usize) -> u64 {
        let mut pixels = [T::zeroed(); WORD];
        for (nth, pixel) in pixels[..len].iter_mut().enumerate() {
            *pixel = self.elements[nth * step];
        }
        T::inside(simd, &pixels, self.test) & u64::MAX >> (WORD - len)
    }

    /// Like [`Self::gathered`]. Most of a mask is empty, which a few vectors show sooner than 64 single reads.
    #[inline(always)]
    fn spaced<S: Simd>(self, simd: S, len: usize, step: usize) -> u64 {
        if (1..FEWEST_LINES).contains(&step)
            && let Some(reach) = self.elements.get(..step * WORD)
        {
            let mut any = 0;
            for pixels in reach.as_chunks().0 {
                any |= T::inside(simd, pixels, self.test);
            }
            if any == 0 {
                return 0;
            }
        }
        self.gathered(simd, len, step)
    }

    /// Overwrites `bits` with as many as fit of `len` adjacent pixels, and then zeros.
    #[inline(always)]
    fn pack_dense<S: Simd>(self, simd: S, len: usize, bits: &mut [u64]) {
        /// One core reads memory a quarter faster from this many places at once than from one.
        const STREAMS: usize = 4;
        /// In words. The hardware needs a few pages of a stream to follow it.
        const SHORTEST_STREAM: usize = 256;
        let whole = self.elements[..len].as_chunks::<WORD>().0;
        let share = Some(whole.len().min(bits.len()) / STREAMS).filter(|&share| share >= SHORTEST_STREAM).unwrap_or(0);
        for nth in 0..share {
            for stream in 0..STREAMS {
                bits[stream * share + nth] = T::inside(simd, &whole[stream * share + nth], self.test);
            }
        }
        for (word, pixels) in bits.iter_mut().zip(whole).skip(STREAMS * share) {
            *word = T::inside(simd, pixels, self.test);
        }
        if let Some(rest) = bits.get_mut(whole.len()..).filter(|rest| !rest.is_empty()) {
            rest.fill(0);
            if !len.is_multiple_of(WORD) {
                rest[0] = self.skip(whole.len() * WORD).adjacent(simd, len % WORD);
            }
        }
    }

    /// Sets the bits of one mask, row by row.
    #[inline(always)]
    fn pack_rows<S: Simd>(self, simd: S, rows: Axis, row: Axis, bits: &mut [u64]) {
        for y in 0..rows.len {
            for x in (0..row.len).step_by(WORD) {
                let (from, len) = (self.skip(y * rows.step + x * row.step), WORD.min(row.len - x));
                let word = if row.step == 1 { from.adjacent(simd, len) } else { from.spaced(simd, len, row.step) };
                set(bits, y * row.len + x, word);
            }
        }
    }

    /// Sets the bits of `lines` that start at adjacent elements and run `along`, by transposing squares of bits.
    /// The first line's bits start at `first`, and each next line's `pitch` further on.
    #[inline(always)]
    fn pack_across<S: Simd>(self, simd: S, lines: usize, along: Axis, [first, pitch]: [usize; 2], bits: &mut [u64]) {
        /// So many squares are read side by side, so that memory is read in order. They fit L1.
        const SQUARES: usize = 32;
        // A row of each square in turn.
        let mut rows = [[0; SQUARES]; WORD];
        for x in (0..along.len).step_by(WORD) {
            let rows = &mut rows[..WORD.min(along.len - x)];
            for start in (0..lines).step_by(SQUARES * WORD) {
                let (starts, mut any) = ((start..lines).step_by(WORD), [0; SQUARES]);
                for (nth, row) in rows.iter_mut().enumerate() {
                    let from = self.skip((x + nth) * along.step);
                    for ((word, any), line) in row.iter_mut().zip(&mut any).zip(starts.clone()) {
                        prefetch(from.elements.as_ptr().wrapping_add(line).wrapping_add(along.step.wrapping_mul(2)));
                        *word = from.skip(line).adjacent(simd, WORD.min(lines - line));
                        *any |= *word;
                    }
                }
                for ((place, any), line) in any.into_iter().enumerate().zip(starts) {
                    if any != 0 {
                        let mut square = [0; WORD];
                        square.iter_mut().zip(&*rows).for_each(|(word, row)| *word = row[place]);
                        transpose(&mut square);
                        for (nth, &word) in square[..WORD.min(lines - line)].iter().enumerate() {
                            set(bits, first + (line + nth) * pitch + x, word);
                        }
                    }
                }
            }
        }
    }
}

/// Sets the bits of `word`, from bit `position` on.
#[inline(always)]
fn set(bits: &mut [u64], position: usize, word: u64) {
    if word != 0 {
        let shifted = u128::from(word) << (position % WORD);
        bits[position / WORD] |= shifted as u64;
        if let Some(next) = bits.get_mut(position / WORD + 1) {
            *next |= (shifted >> WORD) as u64;
        }
    }
}

/// Swaps the two off-diagonal quarters of the square, then those of each quarter, and so on down to single bits.
#[inline(always)]
fn transpose(square: &mut [u64; WORD]) {
    #[inline(always)]
    fn swap<const SIDE: usize>(square: &mut [u64; WORD]) {
        // Alternate runs of `SIDE` ones and zeros.
        let low_columns = u64::MAX / ((1 << SIDE) + 1);
        for start in (0..WORD).step_by(2 * SIDE) {
            for row in start..start + SIDE {
                let differing = (square[row] >> SIDE ^ square[row + SIDE]) & low_columns;
                square[row] ^= differing << SIDE;
                square[row + SIDE] ^= differing;
            }
        }
    }
    swap::<32>(square);
    swap::<16>(square);
    swap::<8>(square);
    swap::<4>(square);
    swap::<2>(square);
    swap::<1>(square);
}
