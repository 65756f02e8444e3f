//! Cuts a forward pass into tasks, and gives each the pixels that its RoIs read.
//!
//! A task is a block of channels and a run of neighbouring RoIs. It reads the map in place if dtype and layout allow.
//! Otherwise it copies the window around all its RoIs to scratch, or each RoI's own if that is less.

use std::cmp::Reverse;
use std::ops::Range;

use super::staging::{Sweep, with_pixels};
use super::{Block, GROUP, Order, Pixels, WIDEST_BLOCK, Window, Workload, useful_threads};
use crate::cpu::executor;
use crate::memory;
use crate::real::Real;
use crate::{Result, View};

/// What scratch holds of a window stays within this, unless one RoI alone needs half as much: a thread's share of L3.
const WINDOW_BYTES: usize = 12 << 20;
/// Runs of RoIs are cut until each thread has this many tasks, as long as copying their windows again is cheap.
const TASKS_PER_THREAD: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    InPlace,
    Shared,
    PerRoi,
}

/// Neighbouring RoIs of one image.
struct Run {
    /// A range of the schedule's `rois`.
    rois: Range<usize>,
    source: Source,
    /// Rough cycles for one block.
    pooling: usize,
    copying: usize,
}

impl Run {
    fn cycles(&self) -> usize {
        self.pooling.saturating_add(self.copying)
    }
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
            Order::Interleaved if in_place => WIDEST_BLOCK,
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

        // The longest run from `start`.
        let longest_run = |start: usize| {
            let (level, image) = workload.map_of(rois[start]);
            let pixel_cycles = order.copy_cycles(width, self.maps[level].layout().strides());
            let copy_cycles = |window: &Window| {
                (window.rows.len() * (window.columns.len() + 8)).saturating_mul(pixel_cycles).saturating_add(200)
            };
            let (mut sweep, mut largest, mut pooling, mut per_roi) = (Sweep::default(), 0, 0usize, 0usize);
            let mut stop = start;
            while stop < rois.len() && workload.map_of(rois[stop]) == (level, image) {
                let wider = sweep.then(window_of(stop));
                largest = window_of(stop).area().max(largest);
                if !in_place && wider.held_rows(order) * wider.window.columns.len() > most_pixels.max(2 * largest) {
                    break;
                }
                pooling = pooling.saturating_add(workload.cycles(rois[stop], order, width));
                per_roi = per_roi.saturating_add(copy_cycles(window_of(stop)));
                (sweep, stop) = (wider, stop + 1);
            }
            let (source, copying) = match copy_cycles(&sweep.window) {
                _ if in_place => (Source::InPlace, 0),
                shared if shared <= per_roi => (Source::Shared, shared),
                _ => (Source::PerRoi, per_roi),
            };
            Run { rois: start..stop, source, pooling, copying }
        };

        let (mut runs, mut cycles, mut start) = (Vec::new(), 0usize, 0);
        while start < rois.len() {
            let run = longest_run(start);
            (start, cycles) = (run.rois.end, cycles.saturating_add(run.cycles().saturating_mul(blocks)));
            memory::push(&mut runs, run)?;
        }
        Ok((runs, cycles))
    }

    /// The runs in pieces that keep every thread busy, the longest first. No result depends on this cut.
    fn pieces(&self) -> Result<Vec<Run>> {
        let (threads, mut pieces) = (useful_threads(self.cycles), Vec::new());
        for run in &self.runs {
            // With this many pieces of each run, there is one task for each thread.
            let fair = threads as f64 * run.cycles() as f64 / self.cycles as f64;
            let affordable = if run.source == Source::Shared { run.pooling / 8 / run.copying } else { usize::MAX };
            let count = affordable.min((TASKS_PER_THREAD as f64 * fair) as usize).max((fair - 0.01).ceil() as usize);
            let count = count.clamp(1, run.rois.len());
            let edge = |piece: usize| run.rois.start + run.rois.len() * piece / count;
            let (pooling, copying) = (run.pooling / count, run.copying / count);
            memory::reserve(&mut pieces, count)?;
            pieces.extend((0..count).map(|piece| Run { rois: edge(piece)..edge(piece + 1), pooling, copying, ..*run }));
        }
        pieces.sort_unstable_by_key(|piece| (Reverse(piece.cycles()), piece.rois.start));
        Ok(pieces)
    }

    /// Calls `kernel` so that it sees every pair of a RoI and a block once.
    pub fn run<F: Real>(&self, kernel: &Kernel<F>) -> Result<()> {
        let (parts, blocks) = (self.workload.parts, self.channels.div_ceil(self.width));
        let pieces = self.pieces()?;
        executor::for_each(0..pieces.len() * blocks * parts, self.cycles, |task| {
            let run = &pieces[task / parts / blocks];
            let block = Block { part: task % parts, index: task / parts % blocks };
            let rois = &self.rois[run.rois.clone()];
            let (level, image) = self.workload.map_of(rois[0]);
            let first = block.index * self.width;
            let map = self.maps[level].select(0, image).split(0, self.channels, parts).select(1, block.part);
            let map = map.narrow(0, first..self.channels.min(first + self.width));
            let staged = |rois: &[usize]| {
                with_pixels(map, self.order, self.workload.footprints, rois, &|data, pixels, rois| {
                    kernel(data, pixels, block, rois)
                })
            };
            match run.source {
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
                Source::Shared => staged(rois),
                Source::PerRoi => rois.chunks(1).try_for_each(staged),
            }
        })
    }
}
