//! The sizes of a call that its cost depends on, from one quick look at each RoI.

use super::Route;
use crate::ops::roi::bins::BinRule;
use crate::ops::roi::crop::cpu as crop;
use crate::ops::roi::direct;
use crate::ops::roi::regions::{Region, RoiSet};
use crate::ops::roi::schedule::GROUP;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{View, ViewMut};

pub(super) const TERMS: usize = 21;
pub(super) type Terms = [f32; TERMS];

const CACHED_ELEMENTS: f32 = 250_000.0;

#[derive(Default)]
pub(crate) struct Job {
    rois: f32,
    bins: [f32; 2],
    /// Of the pooled tensor.
    channels: usize,
    /// 1, or the number of bins if each reads channels of its own.
    parts: usize,
    /// Over all RoIs: the pixels that the bins read along each axis, and the product of the two.
    axis_taps: [f32; 2],
    taps: f32,
    /// Of the maps, those that a schedule would copy in or out.
    pixels: f32,
    is_channels_last: bool,
    is_forward: bool,
    /// Whether the maps have the type of the sums, and can be indexed as slices.
    is_plain: bool,
    suits_crops: bool,
}

impl Job {
    /// The pooled tensor has `channels`, which is not 0.
    pub fn forward<F: Real>(set: &RoiSet<impl Region>, maps: &[View], channels: usize) -> Self {
        let (job, windows) = Self::new(set, maps[0].layout(), channels);
        let is_plain = maps.iter().all(|map| map.span::<F>().is_some());
        Self {
            pixels: job.pixels.min(windows),
            is_forward: true,
            is_plain,
            suits_crops: crop::can_pool(maps, F::DTYPE),
            ..job
        }
    }

    pub fn backward<F: Real>(set: &RoiSet<impl Region>, maps: &[ViewMut], channels: usize) -> Self {
        let is_plain = maps.iter().all(|map| direct::can_write::<F>(map.layout()));
        Self { is_plain, ..Self::new(set, maps[0].layout(), channels).0 }
    }

    /// The same, but without [`Route::Direct`] unless it `is_possible`.
    pub fn direct_only_if(self, is_possible: bool) -> Self {
        Self { is_plain: self.is_plain && is_possible, ..self }
    }

    /// Also returns the pixels of the RoIs' windows.
    fn new<R: Region>(set: &RoiSet<R>, map: &Layout, channels: usize) -> (Self, f32) {
        let (bins, ratio) = (set.bins.map(|bins| bins as f32), set.rule.ratio() as f32);
        // A bin reads this many more pixels than it covers.
        let margin = if matches!(set.rule, BinRule::Sampled(_)) { 1.5 } else { 1.0 };
        let taps_along = |side: f32, bins: f32| {
            let sampled = 2.0 * if ratio > 0.0 { ratio * bins } else { side + 0.5 * bins };
            if R::IS_UPRIGHT { sampled.at_most(side + margin * bins) } else { sampled }
        };
        let (mut axis_taps, mut taps, mut windows) = ([0.0; 2], 0.0, 0.0);
        for roi in &set.rois {
            let (Some(region), level) = (&roi.region, &set.levels[roi.level]) else { continue };
            // Written out for each axis: `map` is not inlined here, and this loop runs on one thread.
            let [height, width] = region.sides();
            let side = |side: f64, size: usize| ((side * level.scale).abs() as f32).min(f32::from_usize(size));
            let sides = [side(height, level.size[0]), side(width, level.size[1])];
            let (down, across) = (taps_along(sides[0], bins[0]), taps_along(sides[1], bins[1]));
            (axis_taps, taps) = ([axis_taps[0] + down, axis_taps[1] + across], taps + down * across);
            windows += (sides[0] + 2.0) * (sides[1] + 8.0);
        }
        let pixels = set.levels.iter().map(|level| level.size[0] as f32 * level.size[1] as f32).sum::<f32>();
        let job = Self {
            rois: set.rois.len() as f32,
            bins,
            channels,
            parts: map.shape()[1] / channels,
            axis_taps,
            taps,
            pixels: pixels * map.shape()[0] as f32,
            is_channels_last: map.strides()[1] == 1 && map.shape()[1] > 1 && map.shape()[2..] != [1, 1],
            ..Self::default()
        };
        (job, windows)
    }

    pub(super) fn allows(&self, route: Route) -> bool {
        match route {
            Route::Direct => self.is_plain,
            Route::Crops => self.suits_crops,
            Route::ByRow => self.parts > 1 && self.is_channels_last,
            Route::Interleaved | Route::Planar => true,
        }
    }

    /// Rough cycles of [`Route::Direct`], for the executor.
    pub fn direct_cycles(&self) -> usize {
        (500.0 * self.rois + self.channels as f32 * (3.0 * self.taps + 12.0 * self.rois * self.bins[0] * self.bins[1]))
            as usize
    }

    pub(super) fn terms(&self, route: Route) -> Terms {
        let &Self { rois, bins: [rows, columns], axis_taps: [down, across], taps, pixels, is_channels_last, .. } = self;
        let (channels, parts, bins) = (self.channels as f32, self.parts as f32, rois * rows * columns);
        let is_interleaved = matches!(route, Route::Interleaved | Route::ByRow);
        // How many times a kernel goes over a RoI.
        let passes = if is_interleaved { self.channels.div_ceil(GROUP) as f32 } else { channels };
        let lies_well = is_interleaved == is_channels_last;
        let is_whole = !is_interleaved || (self.parts == 1 && self.channels.is_multiple_of(GROUP));
        let copied = if self.is_forward && self.is_plain && lies_well && is_whole { 0.0 } else { parts * pixels };
        let [straight, transposed] = if lies_well { [copied, 0.0] } else { [0.0, copied] };
        // How likely a pixel is to have left L2.
        let uncached = (1.0 - CACHED_ELEMENTS / (channels * parts * pixels)).max(0.0);
        // Interleaved scratch holds whole groups, however few the channels are.
        let depth = if is_interleaved { passes * GROUP as f32 } else { channels };
        let uncached_copy = (1.0 - CACHED_ELEMENTS / (depth * copied)).max(0.0);
        [
            1.0,
            parts,
            rois,
            rois * (rows + columns),
            down + across,
            bins,
            taps,
            passes * rois,
            passes * down,
            passes * bins,
            passes * taps,
            channels * bins,
            passes * copied,
            channels * straight,
            channels * transposed,
            if is_channels_last { passes * taps } else { 0.0 },
            passes * down * columns,
            uncached * passes * down * columns,
            uncached * channels * copied,
            uncached_copy * depth * copied,
            taps / columns,
        ]
    }
}
