//! How a deformable convolution is cut up: its output pixels into tiles, and its input channels into slabs.

use std::ops::Range;

use super::{DeformConv2dInputs, Plan};
use crate::cpu::bilinear::OCTET;
use crate::cpu::copy::copy;
use crate::cpu::gemm::{PASS, Precision};
use crate::dtype::DType;
use crate::real::Real;
use crate::{Result, View, ViewMut};

/// With this many pixels, a tile's columns and sums fit L2, and each weight is used often enough to hide its fetch.
const TILE_PIXELS: usize = 200;
/// With fewer, fetching the weights would take longer than using them.
const LEAST_TILE_PIXELS: usize = 48;
/// A tile of one long row would sample over ten times its own area. Narrower ones would cut the tensors' rows too short.
const TILE_COLUMNS: usize = 40;
/// A 3x3 kernel over a slab this deep is one pass of the matrix product.
const SLAB_CHANNELS: usize = 32;
/// With fewer filters in a group, rounding the samples to bfloat16 would take as long as it saves.
const LEAST_ROUNDED_FILTERS: usize = 32;

/// Tiles are rectangles of an image, or whole images. Arrays are (image, row, column).
pub(super) struct Tiling {
    whole: [usize; 3],
    pub size: [usize; 3],
    counts: [usize; 3],
}

#[derive(Clone)]
pub(super) struct Tile {
    /// Counted in tiles.
    pub position: [usize; 3],
    pub ranges: [Range<usize>; 3],
}

impl Tiling {
    pub fn new(plan: &Plan) -> Self {
        Self::with_at_least(plan, 1)
    }

    /// About this many `tiles`, if they do not become too small.
    pub fn with_at_least(plan: &Plan, tiles: usize) -> Self {
        let pixels = plan.images * plan.output[0] * plan.output[1] / tiles;
        Self::of_size(plan, pixels.clamp(LEAST_TILE_PIXELS, TILE_PIXELS), TILE_COLUMNS)
    }

    /// For passes that only stream through a tensor, and so want long runs of it.
    pub fn in_rows(plan: &Plan) -> Self {
        Self::of_size(plan, 2 * TILE_PIXELS, 2 * TILE_PIXELS)
    }

    fn of_size(plan: &Plan, pixels: usize, columns: usize) -> Self {
        let whole = [plan.images, plan.output[0], plan.output[1]];
        let evenly = |len: usize, most: usize| len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1);
        let columns = evenly(whole[2], columns.max(pixels / whole[1]));
        let rows = evenly(whole[1], pixels / columns);
        // A sample's index, which counts from the tile's first image, is an `i32`.
        let images = evenly(whole[0], (pixels / whole[2] / whole[1]).min(i32::MAX as usize / plan.map.len()));
        let size = [images, rows, columns];
        Self { whole, size, counts: [0, 1, 2].map(|axis| whole[axis].div_ceil(size[axis])) }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    pub fn per_image(&self) -> usize {
        self.counts[1] * self.counts[2]
    }

    /// The most pixels in a tile, rounded up to whole octets.
    pub fn capacity(&self) -> usize {
        self.size.iter().product::<usize>().next_multiple_of(OCTET)
    }

    pub fn tile(&self, index: usize) -> Tile {
        let [_, down, across] = self.counts;
        let position = [index / across / down, index / across % down, index % across];
        let range = |axis: usize| {
            position[axis] * self.size[axis]..self.whole[axis].min((position[axis] + 1) * self.size[axis])
        };
        Tile { position, ranges: [0, 1, 2].map(range) }
    }
}

impl Tile {
    pub fn pixels(&self) -> usize {
        self.ranges.iter().map(Range::len).product()
    }

    /// This tile of `channels` of a tensor that is `[image, channel, row, column]`.
    pub fn of<'a>(&self, tensor: View<'a>, channels: Range<usize>) -> View<'a> {
        let [images, rows, columns] = self.ranges.clone();
        tensor.narrow(0, images).narrow(1, channels).narrow(2, rows).narrow(3, columns)
    }

    /// The shape and strides that match [`Self::of`], for scratch in which pixels are numbered consecutively.
    pub fn axes(&self, channels: usize, channel_stride: usize, pixel_stride: usize) -> ([usize; 4], [usize; 4]) {
        let [images, rows, columns] = self.ranges.clone().map(|range| range.len());
        let row_stride = columns * pixel_stride;
        ([images, channels, rows, columns], [rows * row_stride, channel_stride, row_stride, pixel_stride])
    }
}

/// A slab is a few neighbouring channels that share their offsets and their filters. Channels form units of those that
/// share both, and each unit is cut into slabs.
#[derive(Clone, Copy)]
pub(super) struct Slabs {
    pub unit: usize,
    pub per_unit: usize,
    /// The channels of a full slab, rounded up to whole octets.
    pub depth: usize,
    pub count: usize,
    pub per_offset_group: usize,
    /// The groups that [`Plan`] has, or for a depthwise convolution just one, of one filter that sums nothing.
    pub groups: usize,
    pub group_filters: usize,
}

impl Slabs {
    pub fn new(plan: &Plan) -> Self {
        let (groups, group_filters) =
            if plan.is_depthwise() { (1, 1) } else { (plan.groups, plan.filters / plan.groups) };
        let (mut unit, mut other) = (plan.channels / groups, plan.channels / plan.offset_groups);
        while other > 0 {
            (unit, other) = (other, unit % other);
        }
        let depth = unit.div_ceil(unit.div_ceil(SLAB_CHANNELS)).next_multiple_of(OCTET);
        let per_unit = unit.div_ceil(depth);
        let count = plan.channels / unit * per_unit;
        Self { unit, per_unit, depth, count, per_offset_group: count / plan.offset_groups, groups, group_filters }
    }

    /// That of the matrix products. The backward pass also multiplies by a gradient.
    pub fn precision<F: Real>(&self, inputs: &DeformConv2dInputs, gradient: Option<DType>) -> Precision {
        if self.group_filters < LEAST_ROUNDED_FILTERS {
            return Precision::Full;
        }
        Precision::fastest::<F>(&[
            inputs.input.dtype(),
            inputs.weight.dtype(),
            gradient.unwrap_or(inputs.input.dtype()),
        ])
    }

    pub fn per_group(&self) -> usize {
        self.count / self.groups
    }

    pub fn channels(&self, slab: usize) -> Range<usize> {
        let (start, within) = (slab / self.per_unit * self.unit, slab % self.per_unit * self.depth);
        start + within..start + self.unit.min(within + self.depth)
    }

    /// The kernel's taps, in runs that make at most one pass of the matrix product.
    pub fn tap_runs(&self, taps: usize) -> impl Iterator<Item = Range<usize>> {
        let len = taps.div_ceil(taps.div_ceil(PASS / self.depth));
        (0..taps).step_by(len).map(move |start| start..taps.min(start + len))
    }

    /// Copies the weights that meet `slab` to `target`, as `[filter][tap][padded channel]` with filters `pitch` apart.
    pub fn copy_weights<F: Real>(
        &self,
        plan: &Plan,
        weight: View,
        slab: usize,
        target: &mut [F],
        pitch: usize,
    ) -> Result<()> {
        let source = self.weights(plan, weight, slab);
        copy(
            source,
            ViewMut::with_strides(target, source.shape(), &[pitch, 1, plan.kernel[1] * self.depth, self.depth])?,
        );
        Ok(())
    }

    /// The weights that meet `slab`, as `[filter, channel, row, column]`.
    pub fn weights<'a>(&self, plan: &Plan, weight: View<'a>, slab: usize) -> View<'a> {
        let weight = if plan.is_depthwise() { weight.permute([1, 0, 2, 3]) } else { weight };
        let (group, channels) = (slab / self.per_group(), self.channels(slab));
        let first = channels.start - group * weight.shape()[1];
        weight
            .narrow(0, group * self.group_filters..(group + 1) * self.group_filters)
            .narrow(1, first..first + channels.len())
    }
}
