//! How the RoI operators share out their work on the CPU.
//!
//! Work is cut into blocks of channels. A kernel sees a block as [`Pixels`] in one of two orders: interleaved, to
//! vectorise across channels, or planar, to vectorise along rows when channels are few. [`forward`] and [`backward`]
//! cut the work into tasks, and bring the pixels in or out.

pub(crate) mod backward;
pub(crate) mod forward;
pub(crate) mod pooling;
mod staging;

use std::ops::Range;

use crate::cpu::executor;
use crate::cpu::stream::Backlog;
use crate::memory::prefetch;
use crate::ops::roi::regions::RoiSet;
use crate::real::{Real, V};
use crate::tensor::Layout;
use crate::vector::{LANES, Lanes, Vector};
use crate::{Result, View, ViewMut, memory};
use fearless_simd::Simd;

/// Interleaved channels come in groups of two vectors: 128 bytes of `f32`, which the CPU fetches together.
pub(crate) const GROUP: usize = 2 * LANES;
pub(crate) type Group<F> = [Lanes<F>; 2];
/// Of channels-last tensors, a block has mostly all channels. A row of bins or pixels that is this deep still fits L2.
const WIDEST_BLOCK: usize = 32 * GROUP;

#[inline(always)]
pub(crate) fn groups<F>(values: &[F]) -> &[Group<F>] {
    values.as_chunks().0.as_chunks().0
}

#[inline(always)]
pub(crate) fn groups_mut<F>(values: &mut [F]) -> &mut [Group<F>] {
    values.as_chunks_mut().0.as_chunks_mut().0
}

/// `target += weight * source`
#[inline(always)]
pub(crate) fn add_scaled<S: Simd, F: Real>(simd: S, source: &[F], weight: F, target: &mut [F]) {
    let ((source, source_tail), (target, target_tail)) = (source.as_chunks::<LANES>(), target.as_chunks_mut::<LANES>());
    let weights = V::<F, S>::splat(simd, weight);
    for (source, target) in source.iter().zip(target) {
        V::<F, S>::load(simd, source).mul_add(weights, Vector::load(simd, target)).store(target);
    }
    for (&source, target) in source_tail.iter().zip(target_tail) {
        *target += weight * source;
    }
}

/// How many threads a job of so many `cycles` is cut for. A finer cut repeats work, which a small job notices.
fn useful_threads(cycles: usize) -> usize {
    const LEAST_CYCLES_PER_THREAD: usize = 200_000;
    executor::threads().min(cycles / LEAST_CYCLES_PER_THREAD).max(1)
}

/// A rectangle of a map.
#[derive(Debug, Clone, Default)]
pub(crate) struct Window {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Window {
    pub fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    fn union(&self, other: &Self) -> Self {
        let hull = |a: &Range<usize>, b: &Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        match (self.area(), other.area()) {
            (_, 0) => self.clone(),
            (0, _) => other.clone(),
            _ => Self { rows: hull(&self.rows, &other.rows), columns: hull(&self.columns, &other.columns) },
        }
    }
}

/// What one RoI asks of its map.
#[derive(Debug, Clone, Default)]
pub(crate) struct Footprint {
    /// Holds every pixel that it reads.
    pub window: Window,
    /// About how many reads that takes, for one channel of all its bins.
    pub reads: usize,
}

/// The RoIs of one call, as far as scheduling cares.
pub(crate) struct Workload<'a> {
    /// The level and the image that each RoI reads.
    maps: Vec<(usize, usize)>,
    pub footprints: &'a [Footprint],
    /// Bins per RoI.
    pub bins: usize,
    /// How many sets the channels form, interleaved, each with an equal share of the bins: 1, or for a
    /// position-sensitive operator, `bins`.
    pub parts: usize,
}

impl<'a> Workload<'a> {
    pub fn new<R>(set: &RoiSet<R>, footprints: &'a [Footprint], parts: usize) -> Result<Self> {
        let maps = memory::collect(set.rois.iter().map(|roi| (roi.level, roi.image)))?;
        Ok(Self { maps, footprints, bins: set.bins[0] * set.bins[1], parts })
    }

    /// RoI indices by level, image and position, so that neighbours find their pixels still in cache.
    fn order(&self) -> Result<Vec<usize>> {
        /// A wide map is walked a panel at a time, or a run's window would be hardly taller than its RoIs.
        const PANEL_COLUMNS: usize = 512;
        let mut keys = memory::collect(self.maps.iter().zip(self.footprints).enumerate().map(
            |(index, (&(level, image), footprint))| {
                let Window { rows, columns } = &footprint.window;
                let (panel, band) = (columns.start / PANEL_COLUMNS, (rows.start + rows.end) / 32);
                let place = (panel as u128) << 37 | (band as u128) << 9 | (columns.start % PANEL_COLUMNS) as u128;
                (((level as u128) << 60 | image as u128) << 60 | place, index)
            },
        ))?;
        keys.sort_unstable();
        memory::collect(keys.into_iter().map(|key| key.1))
    }

    fn map_of(&self, index: usize) -> (usize, usize) {
        self.maps[index]
    }

    /// Rough cycles to pool `channels` channels of one part of a RoI, from pixels that are already in `order`.
    fn cycles(&self, index: usize, order: Order, channels: usize) -> usize {
        let (reads, bins) = (self.footprints[index].reads / self.parts, self.bins / self.parts);
        let per_channel = match order {
            // A lone bin has no line to vectorise along.
            Order::Planar if self.parts > 1 => 3 * reads + 4,
            Order::Planar => reads / 2 + 12 * bins + 4,
            Order::Interleaved => 3 * reads + 20 * bins + 20,
        };
        per_channel.saturating_mul(order.units(channels)).saturating_add(100)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    /// A pixel's channels are adjacent, and padded to whole groups.
    Interleaved,
    /// A row's pixels are adjacent.
    Planar,
}

impl Order {
    /// How many times a kernel goes over a block of `channels`.
    fn units(self, channels: usize) -> usize {
        if self == Self::Planar { channels } else { channels.div_ceil(GROUP) }
    }

    /// Rough cycles to copy one pixel of `channels` channels between scratch in this order and a map with `strides`.
    fn copy_cycles(self, channels: usize, strides: &[usize]) -> usize {
        match self {
            Self::Interleaved => 20 * self.units(channels),
            Self::Planar if strides[3] == 1 => channels.div_ceil(3),
            Self::Planar => channels,
        }
    }
}

/// A RoI's share of the pooled tensor that is about to be copied. Fetching it bin by bin, while the kernel computes,
/// hides a wait for memory that is as long as the computing.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    start: *const u8,
    bin_bytes: usize,
    group_bytes: usize,
}

impl Prefetcher {
    /// `start` and `layout` describe `[channel, row, column]`.
    pub fn new(start: *const u8, layout: &Layout) -> Self {
        let size = layout.dtype.size();
        let per_bin = if layout.strides()[0] == 1 { layout.strides()[2] } else { layout.shape()[0] };
        Self { start, bin_bytes: per_bin * size, group_bytes: GROUP * size }
    }

    #[inline(always)]
    pub fn fetch(self, bin: usize, group: usize) {
        let address = self.start.wrapping_add(bin * self.bin_bytes + group * self.group_bytes);
        prefetch(address);
        prefetch(address.wrapping_add(self.group_bytes / 2));
    }

    /// Every group of a bin that is `depth` deep.
    #[inline(always)]
    pub fn fetch_whole(self, bin: usize, depth: usize) {
        (0..depth.div_ceil(GROUP)).for_each(|group| self.fetch(bin, group));
    }

    /// What is left after `bins`.
    #[inline(always)]
    pub fn skip(self, bins: usize) -> Self {
        Self { start: self.start.wrapping_add(bins * self.bin_bytes), ..self }
    }
}

/// What a forward kernel does for its result between bins, so that the wait for memory overlaps its arithmetic.
pub(crate) enum Traffic<'a, 'b> {
    /// Fetches where this RoI will go.
    Fetch(Prefetcher),
    /// Writes out the RoI before this one.
    Stream(&'a mut Backlog<'b>),
}

impl Traffic<'_, '_> {
    /// Moves as many bytes as one group of `f32` has.
    #[inline(always)]
    pub fn step(&mut self, bin: usize, group: usize) {
        match self {
            Self::Fetch(prefetcher) => prefetcher.fetch(bin, group),
            Self::Stream(backlog) => backlog.advance(2),
        }
    }
}

/// The channels that a task works on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub part: usize,
    /// Its place among the blocks of its part.
    pub index: usize,
}

/// How a block's channels, over a window of one image, lie in a slice.
#[derive(Debug, Clone)]
pub(crate) struct Pixels {
    pub order: Order,
    pub window: Window,
    pub channels: usize,
    /// `channels`, with any padding.
    pub depth: usize,
    pub row_stride: usize,
    pub pixel_stride: usize,
    pub channel_stride: usize,
    /// All ones, unless the slice is a ring that holds only a power of two of the window's rows at a time.
    pub row_mask: usize,
}

impl Pixels {
    /// With no gaps but the padding.
    pub fn packed(order: Order, window: Window, channels: usize) -> Self {
        let width = window.columns.len();
        let (depth, pixel_stride, channel_stride) = match order {
            Order::Interleaved => (channels.next_multiple_of(GROUP), channels.next_multiple_of(GROUP), 1),
            Order::Planar => (channels, 1, window.area()),
        };
        let (row_stride, row_mask) = (width * pixel_stride, usize::MAX);
        Self { order, window, channels, depth, row_stride, pixel_stride, channel_stride, row_mask }
    }

    /// Whether each pixel is one group, and follows the last. Kernels are compiled for this usual case on its own.
    #[inline(always)]
    pub fn is_one_group(&self) -> bool {
        self.order == Order::Interleaved && self.depth == GROUP && self.pixel_stride == GROUP
    }

    /// The shape and strides of these pixels as `[channel, row, column]`.
    fn axes(&self) -> ([usize; 3], [usize; 3]) {
        (
            [self.channels, self.window.rows.len(), self.window.columns.len()],
            [self.channel_stride, self.row_stride, self.pixel_stride],
        )
    }

    #[inline(always)]
    pub fn row_offset(&self, row: usize) -> usize {
        ((row - self.window.rows.start) & self.row_mask) * self.row_stride
    }

    #[inline(always)]
    pub fn column_offset(&self, column: usize) -> usize {
        (column - self.window.columns.start) * self.pixel_stride
    }

    /// Views one RoI's bins, held as `[row, column, depth]`, as `[channel, row, column]`.
    pub fn tile<'a, T: crate::Element>(&self, values: &'a [T], [rows, columns]: [usize; 2]) -> Result<View<'a>> {
        Ok(View::new(values, &[rows, columns, self.depth])?.narrow(2, 0..self.channels).permute([2, 0, 1]))
    }

    /// The writable form of [`Self::tile`].
    pub fn tile_mut<'a, F: Real>(&self, values: &'a mut [F], [rows, columns]: [usize; 2]) -> Result<ViewMut<'a>> {
        Ok(ViewMut::new(values, &[rows, columns, self.depth])?.narrow(2, 0..self.channels).permute([2, 0, 1]))
    }
}
