//! Shares the tiles out among the tasks of a backward pass.
//!
//! Each task sums the input's gradient in memory of its own. If an image is split, a share has just the band of rows that
//! its samples reach, and wild offsets, which would give every share the whole map, get fewer shares.

use std::ops::Range;

use super::super::Plan;
use super::super::tiling::{Tile, Tiling};
use crate::cpu::bilinear::{Bordered, OCTET};
use crate::cpu::copy::RowMajor;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory;
use crate::real::Real;
use crate::vector::LANES;
use crate::{Result, View};

/// The bands of an image may add up to this many times its rows, or all bands to this many elements.
const MOST_OVERLAP: usize = 2;
const FEW_ELEMENTS: usize = 2 << 20;
/// They may be larger, rather than leave fewer tasks than this.
const LEAST_TASKS: usize = 8;

pub(super) struct Share {
    pub tiles: Range<usize>,
    pub images: Range<usize>,
    /// The rows of the input that it may reach. With several images, that is all.
    pub rows: Range<usize>,
}

impl Share {
    /// The layout of its sums for one image.
    pub fn band(&self, plan: &Plan) -> Bordered {
        Bordered { height: self.rows.len(), ..plan.map }
    }
}

/// At most `most` shares, for each of `bundles`. `offset` is given if the input's gradient is wanted.
pub(super) fn cut<F: Real>(
    plan: &Plan,
    tiling: &Tiling,
    offset: Option<View>,
    most: usize,
    bundles: usize,
) -> Result<Vec<Share>> {
    let (per_image, height) = (tiling.per_image(), plan.map.height);
    let sets = tiling.len() / per_image;
    let whole = |tiles: Range<usize>| Share {
        images: tiling.tile(tiles.start).ranges[0].start..tiling.tile(tiles.end - 1).ranges[0].end,
        tiles,
        rows: 0..height,
    };
    let mut pieces = (most / sets.max(1)).min(per_image);
    if pieces < 2 {
        let count = most.min(sets);
        return memory::collect(
            (0..count).map(|nth| whole(nth * sets / count * per_image..(nth + 1) * sets / count * per_image)),
        );
    }
    let reaches = match offset {
        Some(offset) => {
            executor::map(tiling.len(), offset.layout().len(), |tile| reach::<F>(plan, &tiling.tile(tile), offset))?
        }
        None => memory::filled(0..0, tiling.len())?,
    };
    loop {
        let start = |nth: usize| nth / pieces * per_image + nth % pieces * per_image / pieces;
        let shares = memory::collect((0..sets * pieces).map(|nth| {
            let tiles = start(nth)..start(nth + 1);
            let own = reaches[tiles.clone()].iter().filter(|rows| !rows.is_empty()).cloned();
            Share { rows: own.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0), ..whole(tiles) }
        }))?;
        let rows: usize = shares.iter().map(|share| share.rows.len()).sum();
        let is_small =
            rows <= MOST_OVERLAP * sets * height || rows * plan.map.pitch() <= FEW_ELEMENTS / plan.channels.max(OCTET);
        if is_small || sets * (pieces / 2) * bundles < LEAST_TASKS {
            return Ok(shares);
        }
        pieces /= 2;
    }
}

/// Rows that hold every pixel which `tile` samples.
fn reach<F: Real>(plan: &Plan, tile: &Tile, offset: View) -> Result<Range<usize>> {
    let planes = offset.shape()[1];
    let shifts = RowMajor::<F>::of(tile.of(offset, 0..planes).split(1, planes / 2, 2).select(2, 0))?;
    // NaN, which reads no pixel, is passed over.
    let (mut lowest, mut highest) = ([F::ZERO; LANES], [F::ZERO; LANES]);
    dispatch!(_simd => for shifts in shifts.chunks(LANES) {
        for ((lowest, highest), &shift) in lowest.iter_mut().zip(&mut highest).zip(shifts) {
            (*lowest, *highest) = (lowest.at_most(shift), highest.at_least(shift));
        }
    });
    let (up, down) = (lowest.into_iter().fold(F::ZERO, F::at_most), highest.into_iter().fold(F::ZERO, F::at_least));
    let top = |row: usize| (row * plan.stride[0]) as f64 - plan.padding[0] as f64;
    let bottom = top(tile.ranges[1].end - 1) + ((plan.kernel[0] - 1) * plan.dilation[0]) as f64;
    // A sample reads two rows, and each end has one more for the rounding of its position.
    let [start, end] = [top(tile.ranges[1].start) + up.to_f64() - 1.0, bottom + down.to_f64() + 3.0];
    Ok((start as usize).min(plan.map.height)..(end as usize).min(plan.map.height))
}
