//! The sizes of a call that its route depends on, from one quick look at each RoI.

use super::Route;
use crate::ops::roi::bins::BinRule;
use crate::ops::roi::crop::cpu as crop;
use crate::ops::roi::direct;
use crate::ops::roi::regions::{Region, RoiSet};
use crate::real::Real;
use crate::tensor::Layout;
use crate::{View, ViewMut};

#[derive(Default)]
pub(crate) struct Job {
    pub(super) rois: f32,
    /// Over all RoIs: the bins, and the pixels that they read, for one channel.
    pub(super) bins: f32,
    pub(super) taps: f32,
    /// Bins across one RoI.
    pub(super) columns: f32,
    /// Of the pooled tensor.
    pub(super) channels: f32,
    /// 1, or the number of a RoI's bins if each reads channels of its own.
    pub(super) parts: f32,
    /// Of the maps, those that a schedule would copy in or out.
    pub(super) pixels: f32,
    pub(super) is_upright: bool,
    is_channels_last: bool,
    pub(super) is_forward: bool,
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

    /// The same, if each bin reaches only its maximum. [`Route::Direct`] then needs pixels that are evenly spaced.
    pub fn of_maxima(self, has_even_pixels: bool) -> Self {
        Self { taps: self.bins, is_plain: self.is_plain && has_even_pixels, ..self }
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
        let (mut taps, mut windows) = (0.0, 0.0);
        for roi in &set.rois {
            let (Some(region), level) = (&roi.region, &set.levels[roi.level]) else { continue };
            // Written out for each axis: `map` is not inlined here, and this loop runs on one thread.
            let [height, width] = region.sides();
            let side = |side: f64, size: usize| ((side * level.scale).abs() as f32).min(f32::from_usize(size));
            let sides = [side(height, level.size[0]), side(width, level.size[1])];
            taps += taps_along(sides[0], bins[0]) * taps_along(sides[1], bins[1]);
            windows += (sides[0] + 2.0) * (sides[1] + 8.0);
        }
        let pixels = set.levels.iter().map(|level| level.size[0] as f32 * level.size[1] as f32).sum::<f32>();
        let rois = set.rois.len() as f32;
        let job = Self {
            rois,
            bins: rois * bins[0] * bins[1],
            taps,
            columns: bins[1],
            channels: channels as f32,
            parts: (map.shape()[1] / channels) as f32,
            is_upright: R::IS_UPRIGHT,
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
            Route::ByRow => self.is_position_sensitive() && self.is_channels_last,
            Route::Interleaved | Route::Planar => true,
        }
    }

    /// Rough cycles of [`Route::Direct`], for the executor.
    pub fn direct_cycles(&self) -> usize {
        (500.0 * self.rois + self.channels * (3.0 * self.taps + 12.0 * self.bins)) as usize
    }

    pub(super) fn is_position_sensitive(&self) -> bool {
        self.parts > 1.0
    }

    /// Whether [`Route::Planar`] could read the maps in place.
    pub(super) fn has_readable_planes(&self) -> bool {
        self.is_forward && self.is_plain && !self.is_channels_last
    }

    /// Those of all channels of [`Self::pixels`].
    pub(super) fn elements(&self) -> f32 {
        self.channels * self.parts * self.pixels
    }
}
