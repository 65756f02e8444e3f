//! Cuts a backward pass into tasks that need no atomics.
//!
//! A task owns a block of channels over a band of rows of one image. It sums the gradients of every RoI that reaches
//! the band, in an order that the RoIs alone decide: in place if the band lies as sums do, or else in scratch.

use super::{Block, GROUP, Order, Pixels, WIDEST_BLOCK, Window, Workload, useful_threads};
use crate::cpu::copy::copy;
use crate::cpu::{executor, pages};
use crate::memory::{self, Scratch};
use crate::real::Real;
use crate::tensor::{Layout, Tiles};
use crate::{Result, View, ViewMut};

/// A band is about the size of L2, but grows to a share of L3 rather than be thin beside its RoIs, which it would cut.
const BAND_BYTES: [usize; 2] = [2 << 20, 8 << 20];
/// Planar bands are cheap to revisit, so they can fit L2.
const PLANAR_BAND_BYTES: usize = 256 << 10;
/// A RoI costs some work in each band that it reaches, which in thinner ones would outweigh its work on the rows.
const LEAST_PLANAR_ROWS: usize = 16;

/// Adds the gradients of `rois` to `sums`, which holds a block's `Pixels`: whole rows, but maybe not all of them.
pub(crate) type Kernel<'a, F> = dyn Fn(&mut [F], &Pixels, Block, &[usize]) -> Result<()> + Sync + 'a;

pub(crate) struct Schedule<'a> {
    workload: &'a Workload<'a>,
    order: Order,
    /// Channels per part.
    channels: usize,
    /// Channels per block.
    pub width: usize,
    cycles: usize,
    tasks_per_thread: usize,
}

impl<'a> Schedule<'a> {
    /// `maps` are the layouts of the gradients, as `[image, channel, row, column]`. None may be empty.
    pub fn new(workload: &'a Workload<'a>, order: Order, maps: &[Layout]) -> Self {
        let channels = maps[0].shape()[1] / workload.parts;
        let pooling = (0..workload.maps.len()).map(|roi| workload.cycles(roi, order, channels));
        let copying = maps.iter().map(|map| map.len() / map.shape()[1] * order.copy_cycles(channels, map.strides()));
        let cycles = pooling.chain(copying).fold(0, usize::saturating_add).saturating_mul(workload.parts);
        let width = match order {
            Order::Planar => 4,
            Order::Interleaved if maps[0].strides()[1] == 1 => {
                channels_last_width(maps, channels, useful_threads(cycles))
            }
            Order::Interleaved => GROUP,
        };
        Self { workload, order, channels, width, cycles, tasks_per_thread: 1 }
    }

    /// For a kernel that repeats little in each band. RoIs crowd around objects, so bands are unequal, and wide blocks
    /// are too few to even that out.
    pub fn with_spare_bands(self) -> Self {
        Self { tasks_per_thread: if self.width > GROUP { 2 } else { 1 }, ..self }
    }

    fn band_rows<F>(&self, level: usize, [images, height, width]: [usize; 3]) -> usize {
        let Workload { maps, footprints, .. } = self.workload;
        let depth = Pixels::packed(self.order, Window::default(), self.width.min(self.channels)).depth;
        let fitting = |bytes: usize| (bytes / (depth * size_of::<F>()) / width).max(1);
        let most = if self.order == Order::Planar {
            fitting(PLANAR_BAND_BYTES).max(LEAST_PLANAR_ROWS.min(fitting(BAND_BYTES[1])))
        } else {
            let on_level = maps.iter().zip(*footprints).filter(|((own_level, _), _)| *own_level == level);
            let (count, rows) =
                on_level.fold((0, 0), |(count, rows), (_, each)| (count + 1, rows + each.window.rows.len()));
            (2 * rows / count.max(1)).clamp(fitting(BAND_BYTES[0]), fitting(BAND_BYTES[1]))
        };
        let most = most.min(height.div_ceil(self.bands_for_threads(level, images, height * width)));
        height.div_ceil(height.div_ceil(most.max(self.rows_for_bins(level, height * width))))
    }

    /// The fewest bands in which no task of this level has more than a thread's share of the work. No result depends on
    /// the bands, as each pixel sums its RoIs in the same order in any of them.
    fn bands_for_threads(&self, level: usize, images: usize, pixels: usize) -> usize {
        let maps = &self.workload.maps;
        let on_level = (0..maps.len()).filter(|&roi| maps[roi].0 == level);
        let pooling =
            on_level.map(|roi| self.workload.cycles(roi, self.order, self.channels)).fold(0, usize::saturating_add);
        let copying = pixels.saturating_mul(self.order.copy_cycles(self.channels, &[1; 4]));
        let per_task = (pooling / images).saturating_add(copying) / self.channels.div_ceil(self.width);
        let threads = useful_threads(self.cycles);
        let shares = if threads > 1 { self.tasks_per_thread * threads } else { 1 };
        per_task.div_ceil(self.cycles.div_ceil(shares).max(1)).max(1)
    }

    /// Each band reads the gradient of every bin of the RoIs that reach it. In bands of this many rows, that is no more
    /// work than all the rest, so the time does not grow as the cube of a large output's side.
    fn rows_for_bins(&self, level: usize, pixels: usize) -> usize {
        let Workload { maps, footprints, bins, parts } = self.workload;
        let (mut reread, mut rest) = (0.0, pixels as f64);
        for (_, footprint) in maps.iter().zip(*footprints).filter(|((own_level, _), _)| *own_level == level) {
            reread += (bins / parts) as f64 * footprint.window.rows.len() as f64;
            rest += (footprint.reads / parts / 4 + 2 * bins / parts) as f64;
        }
        (reread / rest) as usize
    }

    /// Overwrites `maps` with the sums that `kernel` makes.
    pub fn run<F: Real>(&self, maps: Vec<ViewMut>, kernel: &Kernel<F>) -> Result<()> {
        let &Self { workload, order, channels, width, .. } = self;
        let rois = workload.order()?;
        let blocks = channels.div_ceil(width);

        let (mut levels, mut tasks) = (Vec::new(), Vec::new());
        for (level, mut map) in maps.into_iter().enumerate() {
            pages::fault_in(&mut map)?;
            let [images, _, height, map_width] = map.layout().dims("input", "[N, C, H, W]")?;
            let band_rows = self.band_rows::<F>(level, [images, height, map_width]);
            let counts = [images, blocks, workload.parts, height.div_ceil(band_rows)];
            levels.push((
                Tiles::new(map.split(1, channels, workload.parts), [1, width, 1, band_rows])?,
                counts,
                band_rows,
            ));
            memory::reserve(&mut tasks, counts.iter().product())?;
            tasks.extend((0..counts.iter().product()).map(|task: usize| (level, task)));
        }

        executor::for_each(tasks, self.cycles, |(level, task)| {
            let (tiles, [_, _, parts, bands], band_rows) = &levels[level];
            let (band, part) = (task % bands, task / bands % parts);
            let (index, image) = (task / bands / parts % blocks, task / bands / parts / blocks);
            let mut target = tiles.claim([image, index, part, band]).select(2, 0).select(0, 0);
            let rows = band * band_rows..band * band_rows + target.shape()[1];

            let on_image = &rois[rois.partition_point(|&roi| workload.map_of(roi) < (level, image))..];
            let on_image = &on_image[..on_image.partition_point(|&roi| workload.map_of(roi) == (level, image))];
            let mut on_band = memory::with_capacity(on_image.len())?;
            on_band.extend(on_image.iter().copied().filter(|&roi| {
                let window = &workload.footprints[roi].window;
                window.area() > 0 && window.rows.start < rows.end && rows.start < window.rows.end
            }));

            let pixels = Pixels::packed(order, Window { rows, columns: 0..target.shape()[2] }, target.shape()[0]);
            let sum = |sums: &mut [F]| {
                if on_band.is_empty() { Ok(()) } else { kernel(sums, &pixels, Block { part, index }, &on_band) }
            };
            let lies_as_sums = order == Order::Interleaved && pixels.depth == pixels.channels;
            if let Some(sums) = target.reborrow().permute([1, 2, 0]).into_slice().filter(|_| lies_as_sums) {
                sums.fill(F::ZERO);
                return sum(sums);
            }
            let mut sums = Scratch::<F>::zeroed(&[pixels.window.area(), pixels.depth])?;
            sum(&mut sums)?;
            let (shape, strides) = pixels.axes();
            copy(View::with_strides(&sums, &shape, &strides)?, target);
            Ok(())
        })
    }
}

/// Narrow blocks visit each page of channels-last tensors for only a line or two, so a block is as wide as leaves each
/// of the `threads` a band of a few rows. No result depends on the width.
fn channels_last_width(maps: &[Layout], channels: usize, threads: usize) -> usize {
    const FEW_ROWS: usize = 4;
    let bands =
        maps.iter().map(|map| map.shape()[0] * map.shape()[2].div_ceil(FEW_ROWS)).fold(0, usize::saturating_add);
    channels.div_ceil(threads.div_ceil(bands).max(channels.div_ceil(WIDEST_BLOCK))).next_multiple_of(GROUP)
}
