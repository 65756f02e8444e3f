//! Cuts a forward pass into tasks, and gives each the pixels that its RoIs read.
//!
//! A task is a block of channels and a run of neighbouring RoIs. It reads the map in place if dtype and layout allow.
//! Otherwise it copies the window around all its RoIs to scratch, or each RoI's own if that is less.

use std::ops::Range;

use super::{Block, GROUP, Order, Pixels, Window, Workload};
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::memory::{self, Scratch};
use crate::real::Real;
use crate::{Result, View, ViewMut};

/// A shared window stays within this, unless one RoI alone needs half as much: a thread's share of L3, or so.
const WINDOW_BYTES: usize = 12 << 20;
/// With fewer tasks than this, runs of RoIs are cut further, as long as copying their windows again is cheap.
const ENOUGH_TASKS: usize = 32;
/// Channels per block when they are read in place: mostly all, so that a task writes whole RoIs. Its line still fits L2.
const IN_PLACE_WIDTH: usize = 32 * GROUP;

enum Source {
    InPlace,
    Shared(Window),
    PerRoi,
}

/// Neighbouring RoIs of one image.
struct Run {
    /// A range of the schedule's `rois`.
    rois: Range<usize>,
    source: Source,
}

/// Pools `rois` from `data`, which holds a block's `Pixels`.
pub(crate) type Kernel<'a, F> = dyn Fn(&[F], &Pixels, Block, &[usize]) -> Result<()> + Sync + 'a;

pub(crate) struct Schedule<'a> {
    workload: &'a Workload<'a>,
    /// Each is `[image, channel, row, column]`.
    maps: &'a [View<'a>],
    rois: Vec<usize>,
    order: Order,
    runs: Vec<Run>,
    /// Channels per part.
    channels: usize,
    /// Channels per block.
    pub width: usize,
    cycles: usize,
}

impl<'a> Schedule<'a> {
    /// There must be at least one map and one channel.
    pub fn new<F: Real>(workload: &'a Workload<'a>, order: Order, maps: &'a [View<'a>]) -> Result<Self> {
        let channels = maps[0].shape()[1] / workload.parts;
        let rois = workload.order()?;
        let mut schedule = Self { workload, maps, rois, order, runs: Vec::new(), channels, width: GROUP, cycles: 0 };
        let in_place = maps.iter().all(|map| schedule.is_readable_in_place::<F>(map, order));
        schedule.width = match order {
            Order::Interleaved if in_place => IN_PLACE_WIDTH,
            Order::Planar if !in_place => 4,
            _ => GROUP,
        };
        (schedule.runs, schedule.cycles) =
            schedule.cut(order, schedule.width.min(channels), in_place, size_of::<F>())?;
        Ok(schedule)
    }

    fn is_readable_in_place<F: Real>(&self, map: &View, order: Order) -> bool {
        let strides = map.layout().strides();
        map.span::<F>().is_some()
            && match order {
                Order::Interleaved => {
                    strides[1] == 1 && self.workload.parts == 1 && self.channels.is_multiple_of(GROUP)
                }
                Order::Planar => strides[3] == 1,
            }
    }

    /// The runs that suit blocks of `width` channels in `order`, and the cycles that all tasks would take.
    fn cut(&self, order: Order, width: usize, in_place: bool, element_size: usize) -> Result<(Vec<Run>, usize)> {
        let Self { workload, rois, .. } = self;
        let blocks = self.channels.div_ceil(width) * workload.parts;
        let most_pixels = WINDOW_BYTES / (Pixels::packed(order, Window::default(), width).depth * element_size);
        let window_of = |position: usize| &workload.footprints[rois[position]].window;

        // The longest run from `start` that ends by `end`, with its cycles of pooling and of copying.
        let longest_run = |start: usize, end: usize| {
            let (level, image) = workload.map_of(rois[start]);
            let pixel_cycles = order.copy_cycles(width, self.maps[level].layout().strides());
            let copy_cycles = |window: &Window| {
                (window.rows.len() * (window.columns.len() + 8)).saturating_mul(pixel_cycles).saturating_add(200)
            };
            let (mut window, mut largest, mut pooling, mut per_roi) = (Window::default(), 0, 0usize, 0usize);
            let mut stop = start;
            while stop < end && workload.map_of(rois[stop]) == (level, image) {
                let wider = window.union(window_of(stop));
                largest = window_of(stop).area().max(largest);
                if !in_place && wider.area() > most_pixels.max(2 * largest) {
                    break;
                }
                pooling = pooling.saturating_add(workload.cycles(rois[stop], order, width));
                per_roi = per_roi.saturating_add(copy_cycles(window_of(stop)));
                (window, stop) = (wider, stop + 1);
            }
            let (source, copying) = match copy_cycles(&window) {
                _ if in_place => (Source::InPlace, 0),
                shared if shared <= per_roi => (Source::Shared(window), shared),
                _ => (Source::PerRoi, per_roi),
            };
            (Run { rois: start..stop, source }, pooling, copying)
        };

        let (mut runs, mut cycles, mut start) = (Vec::new(), 0usize, 0);
        while start < rois.len() {
            let (run, pooling, copying) = longest_run(start, rois.len());
            let Range { end, .. } = run.rois;
            cycles = cycles.saturating_add(pooling.saturating_add(copying).saturating_mul(blocks));
            let wanted = (ENOUGH_TASKS * run.rois.len()).div_ceil(blocks * rois.len());
            let affordable = if matches!(run.source, Source::Shared(_)) { pooling / 4 / copying } else { wanted };
            let pieces = wanted.min(affordable).clamp(1, run.rois.len());
            let piece_len = run.rois.len().div_ceil(pieces);
            memory::reserve(&mut runs, pieces)?;
            if pieces == 1 {
                runs.push(run);
                start = end;
            }
            while start < end {
                let piece = longest_run(start, end.min(start + piece_len)).0;
                start = piece.rois.end;
                runs.push(piece);
            }
        }
        Ok((runs, cycles))
    }

    /// Calls `kernel` so that it sees every pair of a RoI and a block once.
    pub fn run<F: Real>(&self, kernel: &Kernel<F>) -> Result<()> {
        let (parts, blocks) = (self.workload.parts, self.channels.div_ceil(self.width));
        executor::for_each(0..self.runs.len() * blocks * parts, self.cycles, |task| {
            let run = &self.runs[task / parts / blocks];
            let block = Block { part: task % parts, index: task / parts % blocks };
            let rois = &self.rois[run.rois.clone()];
            let (level, image) = self.workload.map_of(rois[0]);
            let first = block.index * self.width;
            let map = self.maps[level].select(0, image).split(0, self.channels, parts).select(1, block.part);
            let map = map.narrow(0, first..self.channels.min(first + self.width));
            match &run.source {
                Source::InPlace => {
                    let (&[channels, height, width], strides) = (map.shape(), map.layout().strides()) else {
                        unreachable!("a block has three axes")
                    };
                    let packed = Pixels::packed(self.order, Window { rows: 0..height, columns: 0..width }, channels);
                    let pixels = Pixels {
                        channel_stride: strides[0],
                        row_stride: strides[1],
                        pixel_stride: strides[2],
                        ..packed
                    };
                    kernel(map.span().expect("the whole map has been checked"), &pixels, block, rois)
                }
                Source::Shared(window) => {
                    let (data, pixels) = stage(map, self.order, window)?;
                    kernel(&data, &pixels, block, rois)
                }
                Source::PerRoi => rois.iter().try_for_each(|&roi| {
                    let (data, pixels) = stage(map, self.order, &self.workload.footprints[roi].window)?;
                    kernel(&data, &pixels, block, &[roi])
                }),
            }
        })
    }
}

/// Copies a window of `map`, which is `[channel, row, column]`, to scratch. All of it is copied at once: bringing rows in
/// just before RoIs need them, or in windows that fit L2, gains nothing.
fn stage<F: Real>(map: View, order: Order, window: &Window) -> Result<(Scratch<F>, Pixels)> {
    let (mut window, width) = (window.clone(), map.shape()[2]);
    if window.columns.len() + 8 > width || window.columns.len() * 8 > width * 7 {
        // Whole rows run on from each other, and copy faster.
        window.columns = 0..width;
    } else if window.columns.len() < 8 {
        // Fewer columns could not be transposed as vectors.
        let start = window.columns.start.min(width - 8);
        window.columns = start..start + 8;
    }
    let map = map.narrow(1, window.rows.clone()).narrow(2, window.columns.clone());
    let pixels = Pixels::packed(order, window, map.shape()[0]);
    // Padding is computed with and thrown away, but a stale subnormal in it would be slow.
    let allocate = if pixels.depth > pixels.channels { Scratch::zeroed } else { Scratch::new };
    let mut data = allocate(&[pixels.window.area(), pixels.depth])?;
    let (shape, strides) = pixels.axes();
    copy(map, ViewMut::with_strides(&mut data, &shape, &strides)?);
    Ok((data, pixels))
}
