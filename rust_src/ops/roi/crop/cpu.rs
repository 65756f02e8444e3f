//! Cuts crops into tasks. RoIAlign of few channels into many bins comes here too.

use std::ops::Range;

use half::{bf16, f16};

pub(crate) use super::image::Normalisation;
use super::image::{CHANNELS, Image};
use crate::cpu::convert::Stored;
use crate::cpu::copy::copy;
use crate::cpu::{executor, pages};
use crate::dtype::DType;
use crate::memory::{self, Scratch};
use crate::ops::roi::regions::{Region, Roi, RoiSet};
use crate::real::with_real;
use crate::tensor::Tiles;
use crate::vector::LANES;
use crate::{Result, View, ViewMut};

/// With fewer boxes than this, each is cut into bands of rows.
const ENOUGH_TASKS: usize = 32;
/// A band with fewer would spend much of its time on placing its samples.
const LEAST_TASK_BINS: usize = 1 << 14;

/// A kind of box that can be cropped.
pub(crate) trait Crop: Region {
    /// Where the samples of one box lie.
    type Samples: Sync;

    /// `None` if the box reads nothing.
    fn samples(set: &RoiSet<Self>, roi: &Roi<Self>) -> Result<Option<Self::Samples>>;
    /// The rows and columns that hold every pixel that is read.
    fn window(samples: &Self::Samples) -> [Range<usize>; 2];
    /// Fills `target`, which is `[channel, row, column]`, with the rows from `first` on of a grid of `bins`.
    fn crop<T: Stored>(
        samples: &Self::Samples,
        image: &Image<T>,
        bins: [usize; 2],
        first: usize,
        target: ViewMut,
    ) -> Result<()>;
}

/// Whether these kernels can stand in for those of RoIAlign, which sums in `sum_dtype`.
pub(crate) fn can_pool(maps: &[View], sum_dtype: DType) -> bool {
    maps[0].shape()[1] <= CHANNELS && maps.iter().all(|map| (map.dtype() == DType::F64) == (sum_dtype == DType::F64))
}

/// `maps` are `[N, C, H, W]`, and `output` is not empty.
pub(crate) fn forward<R: Crop>(
    set: &RoiSet<R>,
    maps: &[View],
    normalisation: &Normalisation,
    mut output: ViewMut,
) -> Result<()> {
    pages::fault_in(&mut output)?;
    let ([rows, columns], channels, cycles) = (set.bins, output.shape()[1], output.layout().len());
    let band =
        rows.div_ceil(ENOUGH_TASKS.div_ceil(set.rois.len())).max(LEAST_TASK_BINS / columns).next_multiple_of(LANES);
    let (output, bands) = (Tiles::new(output, [1, CHANNELS, band])?, rows.div_ceil(band));
    // Bands share the samples of their box. There are few boxes then.
    let shared = memory::try_collect(
        set.rois[..if bands > 1 { set.rois.len() } else { 0 }].iter().map(|roi| R::samples(set, roi)),
    )?;
    executor::for_each(0..set.rois.len() * bands, cycles.saturating_add(2_000 * set.rois.len()), |task| {
        let (roi, first_row) = (&set.rois[task / bands], task % bands * band);
        let samples = if bands > 1 { &shared[task / bands] } else { &R::samples(set, roi)? };
        for first in (0..channels).step_by(CHANNELS) {
            let target = output.claim([task / bands, first / CHANNELS, task % bands]).select(0, 0);
            let [mean, factor] = normalisation.of(first);
            let Some(samples) = samples else {
                let value = roi.value_without_pixels::<f64>();
                let values: [f64; CHANNELS] = std::array::from_fn(|nth| (value - mean[nth]) * factor[nth]);
                copy(View::with_strides(&values, target.shape(), &[1, 0, 0])?, target);
                continue;
            };
            let map = maps[roi.level].select(0, roi.image);
            let map = normalisation.source(map, 0, first..channels.min(first + CHANNELS));
            Task::<R> { samples, bins: set.bins, first_row, normalisation, first_channel: first }.run(map, target)?;
        }
        Ok(())
    })
}

/// A band of one crop, for up to [`CHANNELS`] channels.
struct Task<'a, R: Crop> {
    samples: &'a R::Samples,
    bins: [usize; 2],
    first_row: usize,
    normalisation: &'a Normalisation<'a>,
    first_channel: usize,
}

impl<R: Crop> Task<'_, R> {
    /// `map` is `[channel, row, column]`.
    fn run(&self, map: View, target: ViewMut) -> Result<()> {
        match map.dtype() {
            DType::U8 => self.read::<u8>(map, [0, 0], target),
            DType::U16 => self.read::<u16>(map, [0, 0], target),
            DType::I16 => self.read::<i16>(map, [0, 0], target),
            DType::F16 => self.read::<f16>(map, [0, 0], target),
            DType::BF16 => self.read::<bf16>(map, [0, 0], target),
            dtype => with_real!([dtype], F => self.read::<F>(map, [0, 0], target)),
        }
    }

    /// `map` starts at the row and column `origin` of the image.
    fn read<T: Stored>(&self, map: View, origin: [usize; 2], target: ViewMut) -> Result<()> {
        if let Some(image) = Image::<T>::new(map, origin, self.normalisation, self.first_channel) {
            return R::crop(self.samples, &image, self.bins, self.first_row, target);
        }
        // The gaps between its elements must not be read, so the box's pixels are copied.
        let [rows, columns] = R::window(self.samples);
        let (origin, window) = ([rows.start, columns.start], map.narrow(1, rows).narrow(2, columns));
        with_real!([map.dtype()], F => {
            let mut pixels = Scratch::<F>::new(window.shape())?;
            copy(window, ViewMut::new(&mut pixels, window.shape())?);
            self.read::<F>(View::new(&pixels, window.shape())?, origin, target)
        })
    }
}
