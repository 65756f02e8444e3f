//! Packed masks on the CPU: their bounds, their areas, and the pixels that two of them share.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::u64x8;

use super::Masks;
use super::inside::{find_not_whole, not_whole};
use super::pack::{self, TASK_PIXELS, WORD};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::real::with_real;
use crate::{OverlapMetric, Result, View};

/// One vector of bits. Masks are trimmed to whole blocks, so that counting has no tail.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Block([u64; BLOCK_WORDS]);
const BLOCK_WORDS: usize = 8;
const BLOCK_PIXELS: usize = BLOCK_WORDS * WORD;

/// The smallest box around a mask, as x1, y1, x2 and y2, the last two one past the end. All 0 for an empty mask.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Bounds(pub [u32; 4]);

impl Bounds {
    /// With the last column and row in place of one past them.
    pub fn inclusive(self) -> [u32; 4] {
        let [x1, y1, x2, y2] = self.0;
        [x1, y1, x2.saturating_sub(1), y2.saturating_sub(1)]
    }

    /// The pixels that lie in both.
    #[inline(always)]
    pub fn shared(self, other: Self) -> u64 {
        let (a, b) = (self.0, other.0);
        let side = |axis: usize| u64::from(a[axis + 2].min(b[axis + 2]).saturating_sub(a[axis].max(b[axis])));
        side(0) * side(1)
    }
}

pub(super) struct Mask<'a> {
    pub bounds: Bounds,
    pub area: f64,
    /// From the first block that has a pixel to the last.
    blocks: &'a [Block],
    /// Where those start among the blocks of the image.
    first: usize,
}

impl Mask<'_> {
    /// The blocks of the image in which both masks may have pixels.
    #[inline(always)]
    pub fn common_blocks(&self, other: &Self) -> Range<usize> {
        self.first.max(other.first)..(self.first + self.blocks.len()).min(other.first + other.blocks.len())
    }

    /// The pixels of both masks within `range`, which is part of their [`Self::common_blocks`].
    #[inline(always)]
    pub fn intersection<S: Simd>(&self, simd: S, other: &Self, range: Range<usize>) -> f64 {
        if range.is_empty() {
            return 0.0;
        }
        let (ours, theirs) = (&self.blocks[range.start - self.first..], &other.blocks[range.start - other.first..]);
        count_common(simd, &ours[..range.len()], &theirs[..range.len()])
    }
}

/// As a float64, which holds any count that memory allows.
#[inline(always)]
fn count_common<S: Simd>(simd: S, first: &[Block], second: &[Block]) -> f64 {
    #[inline(always)]
    fn count<S: Simd>(simd: S, first: &Block, second: &Block) -> u64x8<S> {
        (u64x8::from_slice(simd, &first.0) & u64x8::from_slice(simd, &second.0)).count_ones()
    }
    // With one sum, each addition would wait for the one before.
    let ((first, first_rest), (second, second_rest)) = (first.as_chunks::<4>(), second.as_chunks::<4>());
    let mut sums = [u64x8::splat(simd, 0); 4];
    for (first, second) in first.iter().zip(second) {
        for nth in 0..4 {
            sums[nth] += count(simd, &first[nth], &second[nth]);
        }
    }
    let mut counts = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (first, second) in first_rest.iter().zip(second_rest) {
        counts += count(simd, first, second);
    }
    counts.reduce_sum() as i64 as f64
}

/// The `metric` of two masks of these `areas` that have `shared` pixels in common.
#[inline(always)]
pub(crate) fn overlap(metric: OverlapMetric, shared: f64, areas: [f64; 2]) -> f64 {
    // An empty mask shares nothing, and so gives 0.
    shared / metric.whole_area(shared, areas).max(1.0)
}

/// What packing finds out about a mask.
#[derive(Clone, Default)]
struct Extent {
    bounds: Bounds,
    /// The blocks of the image, from the first that has a pixel to the last.
    reach: Range<usize>,
}

/// Packs `masks` a few at a time, and gives `keep` the extents and the blocks of each such group.
fn pack_groups<T: Send>(masks: Masks, keep: impl Fn(Vec<Extent>, &[Block]) -> Result<T> + Sync) -> Result<Vec<T>> {
    let Masks { argument, view: masks, test, must_be_whole } = masks;
    let [count, height, width] = masks.layout().dims("masks", "[N, H, W]")?;
    let (each, least) = (blocks_of(masks), if pack::are_interleaved(masks) { WORD } else { 1 });
    let step = (TASK_PIXELS / 4 / BLOCK_PIXELS / each.max(1)).max(1).next_multiple_of(least);
    executor::map(count.div_ceil(step), pack::cycles(masks), |task| {
        let masks = masks.narrow(0, task * step..count.min((task + 1) * step));
        let mut extents = memory::filled(Extent::default(), masks.shape()[0])?;
        if each == 0 {
            return keep(extents, &[]);
        }
        // Both have a spare block at the end, for `find_columns`.
        let mut blocks = Scratch::<Block>::new(&[extents.len() * each + 1])?;
        let mut folded = Scratch::<u64>::new(&[if height > WORD { width + BLOCK_WORDS } else { 0 }])?;
        pack::pack(masks, test, cast_slice_mut(&mut blocks[..extents.len() * each]))?;
        dispatch!(simd => for (nth, extent) in extents.iter_mut().enumerate() {
            let blocks = &blocks[nth * each..];
            if let Some(reach) = reach(simd, &blocks[..each]) {
                *extent = Extent { bounds: find_bounds(simd, cast_slice(blocks), &reach, width, &mut folded), reach };
            }
        });
        for (nth, extent) in extents.iter().enumerate().filter(|_| must_be_whole) {
            with_real!([masks.dtype()], F => if let Some(value) = find_not_whole::<F>(masks.select(0, nth), extent.bounds.0)? {
                return Err(not_whole(argument, format!("{value:?} in mask {}", task * step + nth)));
            });
        }
        keep(extents, &blocks)
    })
}

/// The blocks of one whole image.
pub(super) fn blocks_of(masks: View) -> usize {
    (masks.shape()[1] * masks.shape()[2]).div_ceil(BLOCK_PIXELS)
}

pub(super) fn bounds(masks: Masks) -> Result<impl Iterator<Item = Bounds>> {
    Ok(pack_groups(masks, |extents, _| Ok(extents))?.into_iter().flatten().map(|extent| extent.bounds))
}

/// What `keep` makes of each mask's words, without the empty blocks at either end. It is also told their first pixel.
pub(super) fn map_trimmed<T: Send>(masks: Masks, keep: impl Fn(usize, &[u64]) -> Result<T> + Sync) -> Result<Vec<T>> {
    let each = blocks_of(masks.view);
    let groups = pack_groups(masks, |extents, blocks| {
        memory::try_collect(extents.iter().enumerate().map(|(nth, Extent { reach, .. })| {
            keep(reach.start * BLOCK_PIXELS, cast_slice(&blocks[nth * each..][reach.clone()]))
        }))
    })?;
    let mut kept = memory::with_capacity(masks.view.shape()[0])?;
    kept.extend(groups.into_iter().flatten());
    Ok(kept)
}

/// Calls `body` with `masks` packed and trimmed.
pub(super) fn with_packed<R>(masks: Masks, body: impl FnOnce(&[Mask]) -> Result<R>) -> Result<R> {
    /// 12 MB, so that a thread keeps two for its next call. Fresh pages would add a quarter to the time.
    const MOST_IN_ARENA: usize = 3 << 16;
    let (count, each) = (masks.view.shape()[0], blocks_of(masks.view));
    let mut arena = Scratch::<Block>::new(&[(count * each).min(MOST_IN_ARENA)])?;
    let unused = Mutex::new(&mut arena[..]);
    let groups = pack_groups(masks, |extents, blocks| {
        let len = extents.iter().map(|extent| extent.reach.len()).sum();
        let mut share = unused.lock().ok().and_then(|mut unused| unused.split_off_mut(..len));
        let mut overflow = memory::filled(Block::zeroed(), if share.is_some() { 0 } else { len })?;
        let mut areas = memory::with_capacity(extents.len())?;
        let mut rest = share.as_deref_mut().unwrap_or(&mut overflow);
        dispatch!(simd => for (nth, Extent { reach, .. }) in extents.iter().enumerate() {
            let own = &blocks[nth * each..][reach.clone()];
            rest.split_off_mut(..own.len()).expect("the lengths add up").copy_from_slice(own);
            areas.push(count_common(simd, own, own));
        });
        Ok((extents, areas, share.map_or(Cow::Owned(overflow), |share| Cow::Borrowed(&*share))))
    })?;
    let mut packed = memory::with_capacity(count)?;
    for (extents, areas, blocks) in &groups {
        let mut rest = &blocks[..];
        for (Extent { bounds, reach }, &area) in extents.iter().zip(areas) {
            let blocks = rest.split_off(..reach.len()).expect("the lengths add up");
            packed.push(Mask { bounds: *bounds, area, blocks, first: reach.start });
        }
    }
    body(&packed)
}

/// From the first block that has a pixel to the last.
#[inline(always)]
fn reach<S: Simd>(simd: S, blocks: &[Block]) -> Option<Range<usize>> {
    #[inline(always)]
    fn are_empty<S: Simd, const N: usize>(simd: S, blocks: Option<&[Block; N]>) -> bool {
        let Some(blocks) = blocks else { return false };
        let mut any = u64x8::splat(simd, 0);
        for block in blocks {
            any |= u64x8::from_slice(simd, &block.0);
        }
        any.simd_eq(0).all_true()
    }
    let mut reach = 0..blocks.len();
    while are_empty::<_, 8>(simd, blocks[reach.clone()].first_chunk()) {
        reach.start += 8;
    }
    while are_empty::<_, 8>(simd, blocks[reach.clone()].last_chunk()) {
        reach.end -= 8;
    }
    while are_empty::<_, 1>(simd, blocks[reach.clone()].first_chunk()) {
        reach.start += 1;
    }
    while are_empty::<_, 1>(simd, blocks[reach.clone()].last_chunk()) {
        reach.end -= 1;
    }
    Some(reach).filter(|reach| !reach.is_empty())
}

/// The bounds of a mask that is not empty. `folded` is needed only if there are more than [`WORD`] rows.
#[inline(always)]
fn find_bounds<S: Simd>(simd: S, words: &[u64], reach: &Range<usize>, width: usize, folded: &mut [u64]) -> Bounds {
    let is_filled = |word: &u64| *word != 0;
    let first = BLOCK_WORDS * reach.start + words[BLOCK_WORDS * reach.start..].iter().position(is_filled).unwrap_or(0);
    let last = words[..BLOCK_WORDS * reach.end].iter().rposition(is_filled).unwrap_or(0);
    let top = (first * WORD + words[first].trailing_zeros() as usize) / width;
    let bottom = (last * WORD + words[last].ilog2() as usize) / width + 1;
    let [left, right] = if bottom - top <= WORD {
        find_columns(simd, words, top..bottom, width)
    } else {
        // 64 rows are `width` whole words, so they can be laid over each other without shifting.
        folded.fill(0);
        for rows in words[top / WORD * width..=last].chunks(width) {
            folded.iter_mut().zip(rows).for_each(|(any, word)| *any |= word);
        }
        find_columns(simd, folded, 0..WORD, width)
    };
    Bounds([left, top, right, bottom].map(|edge| edge as u32))
}

/// The first column that has a pixel in any of `rows`, and one past the last. There must be one.
///
/// It reads up to a block beyond the last row, and ignores what it finds there.
#[inline(always)]
fn find_columns<S: Simd>(simd: S, words: &[u64], rows: Range<usize>, width: usize) -> [usize; 2] {
    let (mut left, mut right) = (usize::MAX, 0);
    for start in (0..width).step_by(BLOCK_PIXELS) {
        let mut any = u64x8::splat(simd, 0);
        for row in rows.clone() {
            let position = row * width + start;
            let (words, shift) = (&words[position / WORD..][..=BLOCK_WORDS], (position % WORD) as u32);
            let (low, high) = (u64x8::from_slice(simd, &words[..BLOCK_WORDS]), u64x8::from_slice(simd, &words[1..]));
            any |= low >> shift | high << 1 << (63 - shift);
        }
        for (x, word) in (start..width).step_by(WORD).zip(<[u64; BLOCK_WORDS]>::from(any)) {
            let word = word & u64::MAX >> (WORD - WORD.min(width - x));
            if word != 0 {
                (left, right) = (left.min(x + word.trailing_zeros() as usize), x + word.ilog2() as usize + 1);
            }
        }
    }
    [left, right]
}
