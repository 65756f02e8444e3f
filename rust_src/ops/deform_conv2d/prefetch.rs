//! Lists the cache lines that the next samples will read, for the matrix kernel to fetch while it multiplies.

use std::ops::Range;

use super::columns::Maps;
use super::tiling::{Slabs, Tile};
use super::{DeformConv2dInputs, Plan};
use crate::memory::{CACHE_LINE, Scratch};
use crate::real::Real;
use crate::tensor::Layout;

/// Most offsets are within this many pixels.
const USUAL_OFFSET: usize = 4;
/// Half of L2, or so. What does not fit in the list is not fetched.
const MOST_LINES: usize = 8192;

pub(super) struct PrefetchList {
    addresses: Scratch<usize>,
    len: usize,
}

impl PrefetchList {
    pub fn new() -> crate::Result<Self> {
        Ok(Self { addresses: Scratch::new(&[MOST_LINES])?, len: 0 })
    }

    /// Empties the list, and returns what it held.
    pub fn take(&mut self) -> &[usize] {
        &self.addresses[..std::mem::take(&mut self.len)]
    }

    fn add_bytes(&mut self, start: usize, len: usize) {
        let (first, free) = (start / CACHE_LINE, &mut self.addresses[self.len..]);
        let lines = free.len().min((start + len).div_ceil(CACHE_LINE) - first);
        free[..lines].iter_mut().zip(first..).for_each(|(address, line)| *address = line * CACHE_LINE);
        self.len += lines;
    }

    /// A tile of a tensor that is `[image, channel, row, column]`.
    pub fn add_tile(&mut self, start: *const u8, tile: &Layout) {
        let (size, mut axes) = (tile.dtype.size(), [0, 1, 2, 3].map(|axis| (tile.strides()[axis], tile.shape()[axis])));
        axes.sort_unstable_by_key(|&(stride, len)| (len == 1, stride));
        let [(1, run), a, b, c] = axes else { return };
        for outer in (0..c.1).flat_map(|k| (0..b.1).map(move |j| k * c.0 + j * b.0)) {
            (0..a.1).for_each(|i| self.add_bytes(start.addr() + (outer + i * a.0) * size, run * size));
        }
    }

    /// The offsets and the mask of one offset group.
    pub fn add_positions(&mut self, plan: &Plan, inputs: &DeformConv2dInputs, tile: &Tile, group: usize) {
        for (tensor, planes) in [(Some(inputs.offset), 2 * plan.taps()), (inputs.mask, plan.taps())] {
            if let Some(own) = tensor.map(|tensor| tile.of(tensor, group * planes..(group + 1) * planes)) {
                self.add_tile(own.as_ptr(), own.layout());
            }
        }
    }

    /// The pixels of `slab` that `tile` is likely to sample.
    pub fn add_pixels<F: Real>(&mut self, plan: &Plan, (slabs, maps): (&Slabs, &Maps<F>), tile: &Tile, slab: usize) {
        let near = |axis: usize, size: usize| -> Range<usize> {
            let (own, stride) = (&tile.ranges[axis + 1], plan.stride[axis]);
            let end = (own.end - 1) * stride + (plan.kernel[axis] - 1) * plan.dilation[axis] + 1 + USUAL_OFFSET;
            let [start, end] = [(own.start * stride).saturating_sub(USUAL_OFFSET), end];
            start.saturating_sub(plan.padding[axis]).min(size)..end.saturating_sub(plan.padding[axis]).min(size)
        };
        let (rows, columns, bytes) = (near(0, plan.map.height), near(1, plan.map.width), slabs.depth * size_of::<F>());
        // Taps so far apart read little of what lies between them.
        if rows.len() * columns.len().max(1) > MOST_LINES {
            return;
        }
        let start = maps.of(slab, tile).as_ptr().addr();
        for image in 0..tile.ranges[0].len() {
            for row in rows.clone() {
                let pixel = image * plan.map.len() + plan.map.pixels_of(row..row).start + columns.start;
                self.add_bytes(start + pixel * bytes, columns.len() * bytes);
            }
        }
    }
}
