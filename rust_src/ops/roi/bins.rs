//! How a RoI is cut into bins along one axis, and which pixels each bin reads.
//!
//! Bilinear sampling is separable: a bin's value is `Σ row weight × column weight × pixel`. So all of a bin's samples
//! fold into one short list of weights per axis, which serves every channel.

use std::ops::Range;

use crate::real::Real;
use crate::{Result, memory};

/// From this many adjacent columns on, a bin is read as a slice, and not column by column.
pub(crate) const LONG_RUN: usize = 6;

/// A bin's pixels along one axis, with their weights.
pub(crate) type Taps<'a> = &'a [(u32, f64)];

/// The weighted pixels of each bin along one axis.
#[derive(Default)]
pub(crate) struct BinWeights {
    /// Pixels and their weights, none of which is zero. Pixels ascend within a bin.
    taps: Vec<(u32, f64)>,
    /// Where each finished bin ends in `taps`.
    ends: Vec<usize>,
    open_bin: usize,
}

impl BinWeights {
    pub fn clear(&mut self) {
        self.taps.clear();
        self.ends.clear();
        self.open_bin = 0;
    }

    pub fn bins(&self) -> impl Iterator<Item = Taps<'_>> {
        self.ends.iter().scan(0, |start, &end| Some(&self.taps[std::mem::replace(start, end)..end]))
    }

    /// `pixel` may be at most one before the last one added to this bin.
    #[inline]
    fn add(&mut self, pixel: u32, weight: f64) {
        match &mut self.taps[self.open_bin..] {
            [.., tap] | [.., tap, _] if tap.0 == pixel => tap.1 += weight,
            _ if weight > 0.0 => self.taps.push((pixel, weight)),
            _ => {}
        }
    }

    /// Divides `share` between the two pixels around `position` on an axis of `size`, if it is within `limits`.
    #[inline(always)]
    fn add_sample<F: Real>(&mut self, position: F, size: usize, limits: [F; 2], share: f64) {
        if position >= limits[0] && position <= limits[1] {
            let position = position.to_f64().clamp(0.0, f64::from(size as u32 - 1));
            let low = position as u32;
            let fraction = position - f64::from(low);
            self.add(low, (1.0 - fraction) * share);
            self.add(low + 1, fraction * share);
        }
    }

    #[inline]
    fn end_bin(&mut self) {
        self.open_bin = self.taps.len();
        self.ends.push(self.open_bin);
    }
}

/// One axis of a RoI on a map.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// The two corners, finite and not yet scaled.
    pub corners: [f64; 2],
    pub scale: f64,
    /// The side of the map, in pixels. Not zero.
    pub size: usize,
    pub bins: usize,
    /// Whether to compute in float64. Otherwise it is float32, which rounds as trained models expect.
    pub double: bool,
}

/// What a bin is made of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum BinRule {
    /// The mean of bilinear samples.
    Sampled(Sampling),
    /// The mean of whole pixels. The far corner is not part of the RoI, nor the last pixel of the map.
    Mean,
    /// The maximum of whole pixels. The far corner is part of the RoI.
    Max,
}

impl BinRule {
    /// Samples per bin along each axis, or 0 if their number follows the size of the bin.
    pub fn ratio(self) -> u32 {
        self.sampling().ratio
    }

    pub fn sampling(self) -> Sampling {
        if let Self::Sampled(sampling) = self { sampling } else { Sampling::default() }
    }

    #[inline(always)]
    pub fn weigh(self, extent: Extent, weights: &mut BinWeights) -> Result<()> {
        memory::reserve(&mut weights.ends, extent.bins)?;
        if let Self::Sampled(sampling) = self {
            return sampling.weigh(extent, weights);
        }
        for pixels in self.whole_bins(extent) {
            let share = 1.0 / f64::from(pixels.end - pixels.start);
            memory::reserve(&mut weights.taps, pixels.len())?;
            weights.taps.extend(pixels.map(|pixel| (pixel, share)));
            weights.end_bin();
        }
        Ok(())
    }

    /// The pixels of each bin. Neither their starts nor their ends ever decrease.
    #[inline(always)]
    pub fn whole_bins(self, extent: Extent) -> impl Iterator<Item = Range<u32>> {
        /// Within this, float32 holds the difference of any two whole numbers.
        const MODEST: f32 = 4e6;
        let inclusive = u8::from(self == Self::Max);
        let [start, end] = extent.corners.map(|corner| (corner as f32 * extent.scale as f32).round());
        let is_modest = !extent.double && start.abs() < MODEST && end.abs() < MODEST && extent.bins < MODEST as usize;
        let bin_size = (end - start + f32::from(inclusive)).at_least(1.0) / extent.bins as i32 as f32;
        let last = extent.size as i32 - 1 + i32::from(inclusive);
        let clipped = move |edge: f32| ((start + edge) as i32).min(last).max(0) as u32;
        let any_size = (!is_modest).then(|| whole_bins_of_any_size(extent, inclusive.into()));
        (0..extent.bins).map(move |bin| {
            if let Some(pixels_of) = &any_size {
                return pixels_of(bin);
            }
            let bin = bin as i32 as f32;
            clipped((bin * bin_size).floor())..clipped(((bin + 1.0) * bin_size).ceil())
        })
    }
}

/// Gives each of [`BinRule::whole_bins`]. `inclusive` is 1 if the far corner is part of the RoI, and otherwise 0.
#[inline(never)]
fn whole_bins_of_any_size(extent: Extent, inclusive: f64) -> impl Fn(usize) -> Range<u32> {
    // Each float32 operation is its float64 twin, rounded. What float32 cannot hold stays as it is.
    let rounded =
        move |value: f64| if extent.double || value.abs() > f32::MAX.into() { value } else { (value as f32).into() };
    let [start, end] = extent.corners.map(|corner| rounded(rounded(corner) * rounded(extent.scale)).round());
    let [start, end] = [start, end].map(|corner| corner.clamp(-f64::MAX / 4.0, f64::MAX / 4.0));
    let bin_size = rounded(rounded((end - start + inclusive).max(1.0)) / extent.bins as f64);
    let clipped = move |edge: f64| (start + edge).clamp(0.0, extent.size as f64 - 1.0 + inclusive) as u32;
    move |bin| clipped(rounded(bin as f64 * bin_size).floor())..clipped(rounded((bin + 1) as f64 * bin_size).ceil())
}

/// RoIAlign's sampling.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Sampling {
    /// Samples per bin along each axis, or 0 for about one per pixel.
    pub ratio: u32,
    pub aligned: bool,
    /// Whether the map is an image that ends at its edge, and in which a box with no area holds nothing.
    pub is_crop: bool,
    /// Whether the ratio may be above [`Self::MOST_RATIO`].
    pub takes_large_ratios: bool,
}

impl Sampling {
    /// Models use up to 4. A ratio beyond this one is a size in the wrong place, which could run for minutes.
    pub const MOST_RATIO: u32 = 32;

    /// The first and the last position at which a sample reads an axis of `size` pixels, whose first centre is at 0.
    #[inline(always)]
    pub fn limits<F: Real>(self, size: usize) -> [F; 2] {
        let size = F::from_usize(size);
        if self.is_crop { [-F::HALF, size - F::HALF] } else { [-F::ONE, size] }
    }

    #[inline(never)]
    fn weigh(self, extent: Extent, weights: &mut BinWeights) -> Result<()> {
        if self.is_crop && extent.corners[1] <= extent.corners[0] {
            (0..extent.bins).for_each(|_| weights.end_bin());
            return Ok(());
        }
        // Far beyond the map, float32 is too coarse to place the few samples that fall on it.
        let limit = 4.0 * extent.size as f64 + 1024.0;
        if extent.double || extent.corners.iter().any(|corner| (corner * extent.scale).abs() > limit) {
            self.weigh_in::<f64>(extent, weights)
        } else {
            self.weigh_in::<f32>(extent, weights)
        }
    }

    fn weigh_in<F: Real>(self, extent: Extent, weights: &mut BinWeights) -> Result<()> {
        let shift = if self.aligned { F::HALF } else { F::ZERO };
        let [start, end] = extent.corners.map(|corner| F::from_f64(corner) * F::from_f64(extent.scale) - shift);
        let side = if self.aligned { end - start } else { (end - start).at_least(F::ONE) };
        let (bin_size, limits) = (side / F::from_usize(extent.bins), self.limits(extent.size));
        if self.ratio == 1 {
            memory::reserve(&mut weights.taps, extent.bins.saturating_mul(2))?;
            // The same positions as below, without the divisions, which are much of the time of a small RoI.
            for bin in 0..extent.bins {
                weights.add_sample(
                    start + F::from_usize(bin) * bin_size + F::HALF * bin_size,
                    extent.size,
                    limits,
                    1.0,
                );
                weights.end_bin();
            }
            return Ok(());
        }
        let samples = if self.ratio > 0 { f64::from(self.ratio) } else { bin_size.to_f64().ceil().max(0.0) };
        // Adaptive samples are more than half a pixel apart, so only so many of them can be on the map.
        let most_on_map = if self.ratio > 0 { samples } else { 2.0 * extent.size as f64 + 8.0 };
        let (count, share) = (samples.min(most_on_map) as usize, 1.0 / samples);

        for bin in 0..extent.bins {
            let bin_start = start + F::from_usize(bin) * bin_size;
            let mut skipped = 0.0;
            memory::reserve(&mut weights.taps, (2 * count).min(extent.size))?;
            if samples > most_on_map {
                let before_map = (-1.0 - bin_start.to_f64()) / (bin_size.to_f64() / samples) - 2.0;
                skipped = before_map.floor().min(samples - most_on_map).max(0.0);
            }
            for step in 0..count {
                let sample = if bin_size < F::ZERO { count - 1 - step } else { step };
                let centre = F::from_f64(skipped + sample as f64) + F::HALF;
                let position = bin_start + centre * bin_size / F::from_f64(samples);
                weights.add_sample(position, extent.size, limits, share);
            }
            weights.end_bin();
        }
        Ok(())
    }
}
