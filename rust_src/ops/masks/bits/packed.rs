//! Packed masks on the CPU: their bounds, their areas, and the pixels that two of them share.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u64x8;

use super::pack::{self, TASK_PIXELS, WORD};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::{OverlapMetric, Result, View};

/// One vector of bits. Masks are trimmed to whole blocks, so that counting has no tail.
type Block = [u64; 8];
const BLOCK_PIXELS: usize = 8 * WORD;

/// The smallest box around a mask, as x1, y1, x2 and y2, the last two one past the end. All 0 for an empty mask.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds(pub [u32; 4]);

impl Bounds {
    /// The pixels that lie in both.
    #[inline(always)]
    pub fn shared(self, other: Self) -> u64 {
        let (a, b) = (self.0, other.0);
        let side = |axis: usize| u64::from(a[axis + 2].min(b[axis + 2]).saturating_sub(a[axis].max(b[axis])));
        side(0) * side(1)
    }
}

#[derive(Clone, Copy, Default)]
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
    let mut counts = u64x8::splat(simd, 0);
    for (first, second) in first.iter().zip(second) {
        counts += (u64x8::from_slice(simd, first) & u64x8::from_slice(simd, second)).count_ones();
    }
    counts.reduce_sum() as i64 as f64
}

/// The `metric` of two masks of these `areas` that have `shared` pixels in common.
#[inline(always)]
pub(super) fn overlap(metric: OverlapMetric, shared: f64, [first, second]: [f64; 2]) -> f64 {
    let whole = match metric {
        OverlapMetric::Iou => first + second - shared,
        OverlapMetric::Ios => first.min(second),
        OverlapMetric::Iof => first,
    };
    // An empty mask shares nothing, and so gives 0.
    shared / whole.max(1.0)
}

/// Neighbouring masks that one task has packed.
pub(super) struct Group {
    /// The trimmed blocks of each mask in turn.
    blocks: Vec<Block>,
    /// The bounds of each, and the blocks of the image that it reaches.
    extents: Vec<(Bounds, Range<usize>)>,
}

/// What is kept of each mask.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Bounds,
    Bits,
}

/// Reads each mask once.
pub(super) fn pack_all(masks: View, keep: Keep) -> Result<Vec<Group>> {
    let (count, pixels) = (masks.shape()[0], masks.shape()[1] * masks.shape()[2]);
    let least = if pack::are_interleaved(masks) { WORD } else { 1 };
    let step = (TASK_PIXELS / 4 / pixels.max(BLOCK_PIXELS)).max(1).next_multiple_of(least);
    executor::map(count.div_ceil(step), pack::cycles(masks), |task| {
        Group::new(masks.narrow(0, task * step..count.min((task + 1) * step)), keep)
    })
}

pub(super) fn bounds(groups: &[Group]) -> impl Iterator<Item = Bounds> {
    groups.iter().flat_map(|group| group.extents.iter().map(|extent| extent.0))
}

/// The masks of groups that have kept their bits.
pub(super) fn list(groups: &[Group]) -> Result<Vec<Mask<'_>>> {
    let mut masks = memory::with_capacity(groups.iter().map(|group| group.extents.len()).sum())?;
    dispatch!(simd => for group in groups {
        let mut rest = &group.blocks[..];
        for (bounds, reach) in &group.extents {
            let blocks = rest.split_off(..reach.len()).expect("the group has kept its bits");
            masks.push(Mask { bounds: *bounds, area: count_common(simd, blocks, blocks), blocks, first: reach.start });
        }
    });
    Ok(masks)
}

impl Group {
    fn new(masks: View, keep: Keep) -> Result<Self> {
        let [count, height, width] = masks.layout().dims("masks", "[N, H, W]")?;
        let mut group = Self { blocks: Vec::new(), extents: memory::filled(Default::default(), count)? };
        let each = (height * width).div_ceil(BLOCK_PIXELS);
        if each == 0 {
            return Ok(group);
        }
        let mut blocks = Scratch::<Block>::new(&[count, each])?;
        pack::pack(masks, blocks.as_flattened_mut())?;
        let mut folded = Scratch::<u64>::new(&[if height > WORD { width } else { 0 }])?;
        dispatch!(_simd => for (extent, blocks) in group.extents.iter_mut().zip(blocks.chunks_exact(each)) {
            if let Some(reach) = reach(blocks) {
                *extent = (find_bounds(blocks.as_flattened(), &reach, width, &mut folded), reach);
            }
        });
        if keep == Keep::Bits {
            memory::reserve(&mut group.blocks, group.extents.iter().map(|extent| extent.1.len()).sum())?;
            for ((_, reach), blocks) in group.extents.iter().zip(blocks.chunks_exact(each)) {
                group.blocks.extend_from_slice(&blocks[reach.clone()]);
            }
        }
        Ok(group)
    }
}

/// From the first block that has a pixel to the last.
#[inline(always)]
fn reach(blocks: &[Block]) -> Option<Range<usize>> {
    let has_pixel = |block: &Block| block.iter().fold(0, |any, word| any | word) != 0;
    Some(blocks.iter().position(has_pixel)?..blocks.iter().rposition(has_pixel)? + 1)
}

/// The bounds of a mask that is not empty. `folded` has room for `width` words if there are more than [`WORD`] rows.
#[inline(always)]
fn find_bounds(words: &[u64], reach: &Range<usize>, width: usize, folded: &mut [u64]) -> Bounds {
    let is_filled = |word: &u64| *word != 0;
    let first = 8 * reach.start + words[8 * reach.start..].iter().position(is_filled).unwrap_or(0);
    let last = words[..8 * reach.end].iter().rposition(is_filled).unwrap_or(0);
    let top = (first * WORD + words[first].trailing_zeros() as usize) / width;
    let bottom = (last * WORD + words[last].ilog2() as usize) / width + 1;
    let [left, right] = if bottom - top <= WORD {
        find_columns(words, top..bottom, width)
    } else {
        // 64 rows are `width` whole words, so they can be laid over each other without shifting.
        folded.fill(0);
        for rows in words[top / WORD * width..=last].chunks(width) {
            folded.iter_mut().zip(rows).for_each(|(any, word)| *any |= word);
        }
        find_columns(folded, 0..WORD, width)
    };
    Bounds([left, top, right, bottom].map(|edge| edge as u32))
}

/// The first column that has a pixel in any of `rows`, and one past the last. There must be one.
#[inline(always)]
fn find_columns(words: &[u64], rows: Range<usize>, width: usize) -> [usize; 2] {
    let strip = |nth: usize| {
        let mut any = 0;
        for row in rows.clone() {
            let position = row * width + nth * WORD;
            let next = words.get(position / WORD + 1).copied().unwrap_or(0);
            any |= ((u128::from(next) << WORD | u128::from(words[position / WORD])) >> (position % WORD)) as u64;
        }
        (nth, any & u64::MAX >> (WORD - WORD.min(width - nth * WORD)))
    };
    let mut filled = (0..width.div_ceil(WORD)).map(strip).filter(|strip| strip.1 != 0);
    let left = filled.next().expect("the mask is not empty");
    let right = filled.next_back().unwrap_or(left);
    [left.0 * WORD + left.1.trailing_zeros() as usize, right.0 * WORD + right.1.ilog2() as usize + 1]
}
