//! The overlap of each of some masks with each of some others.

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::packed::{self, Mask, overlap};
use super::{Inside, Masks, dims};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::cpu::{executor, pages};
use crate::device::{self, return_on_gpu};
use crate::tensor::{Layout, Tiles};
use crate::vector::SetBits;
use crate::{OverlapMetric, Result, View, ViewMut};

pub(crate) const METRICS: &[OverlapMetric] = &[OverlapMetric::Iou, OverlapMetric::Ios, OverlapMetric::Iof];

/// The settings of [`mask_iou`]. The default is the intersection over the union.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MaskIouOptions {
    pub(crate) metric: OverlapMetric,
    pub(crate) inside: Inside,
}

impl MaskIouOptions {
    /// What the intersection is divided by: `Iou`, `Ios` or `Iof`.
    #[must_use]
    pub fn metric(self, metric: OverlapMetric) -> Self {
        Self { metric, ..self }
    }

    /// Counts the pixels above `threshold` as inside, which probabilities and logits need.
    #[must_use]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { inside: Inside::Above(threshold), ..self }
    }
}

fn output_shape(first: &Layout, second: &Layout) -> Result<[usize; 2]> {
    let ([rows, height, width], [columns, size @ ..]) = (dims("masks1", first)?, dims("masks2", second)?);
    if size != [height, width] {
        return Err(second.wrong_shape("masks2", &format!("[M, {height}, {width}], like masks1")));
    }
    Layout::addressable("masks2", [rows, columns])
}

/// The overlap of each of `masks1` with each of `masks2`, from exact counts of pixels.
///
/// They are `[N, H, W]` and `[M, H, W]`, and without a threshold are read as [`masks_to_boxes`](crate::masks_to_boxes)
/// reads them. `output` is `[N, M]` floats. An empty mask gives 0.
///
/// ```
/// use boxwood::{MaskIouOptions, OverlapMetric, View, ViewMut, mask_iou};
///
/// let (truth, found) = ([true, true, false, false], [255u8, 255, 255, 255, 0, 255, 255, 0]);
/// let (truth, found, mut iou) = (View::new(&truth, &[1, 2, 2])?, View::new(&found, &[2, 2, 2])?, [0.0f32; 2]);
/// mask_iou(truth, found, &MaskIouOptions::default(), ViewMut::new(&mut iou, &[1, 2])?)?;
/// assert_eq!(iou, [0.5, 1.0 / 3.0]);
///
/// mask_iou(truth, found, &MaskIouOptions::default().metric(OverlapMetric::Iof), ViewMut::new(&mut iou, &[1, 2])?)?;
/// assert_eq!(iou, [1.0, 0.5]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn mask_iou(masks1: View, masks2: View, options: &MaskIouOptions, output: ViewMut) -> Result<()> {
    let [rows, columns] = output_shape(masks1.layout(), masks2.layout())?;
    options.metric.expect_among(METRICS)?;
    output.layout().expect_shape("output", &[rows, columns])?;
    output.layout().expect_float("output")?;
    let gpu = device::common([("masks1", masks1.gpu()), ("masks2", masks2.gpu()), ("output", output.gpu())])?;
    let [first, second] =
        [Masks::new("masks1", masks1, options.inside)?, Masks::new("masks2", masks2, options.inside)?];
    if output.layout().len() == 0 {
        return Ok(());
    }
    // Both sets must be packed the same way round, so the larger decides.
    let is_transposed = if rows >= columns { first } else { second }.lie_by_column();
    let [first, second] = [first, second].map(|masks| masks.transposed_if(is_transposed));
    let second = Some(second).filter(|second| !are_the_same(first.view, second.view));
    return_on_gpu!(gpu => super::cuda::iou(gpu, first, second, options.metric, output));
    let blocks = packed::blocks_of(first.view);
    packed::with_packed(first, |rows| match second {
        Some(second) => {
            packed::with_packed(second, |columns| compare(rows, Some(columns), blocks, options.metric, output))
        }
        None => compare(rows, None, blocks, options.metric, output),
    })
}

/// The shape of [`mask_iou`]'s output for masks of these shapes.
///
/// ```
/// assert_eq!(boxwood::mask_iou_output_shape(&[30, 480, 640], &[7, 480, 640])?, [30, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn mask_iou_output_shape(masks1: &[usize], masks2: &[usize]) -> Result<[usize; 2]> {
    output_shape(&Layout::of_shape("masks1", masks1)?, &Layout::of_shape("masks2", masks2)?)
}

fn are_the_same(a: View, b: View) -> bool {
    (a.as_ptr(), a.dtype(), a.shape(), a.layout().strides()) == (b.as_ptr(), b.dtype(), b.shape(), b.layout().strides())
}

/// A task's tile of the result. Its rows are the lanes of one vector.
const ROWS: usize = 16;
const COLUMNS: usize = 64;
/// A tile is counted this many blocks of the image at a time. One column's fit L1, and those of all its rows L2.
const BAND: usize = 128;

/// An image has `blocks`. Without `columns`, the `rows` are compared with each other. Then tiles are square, only the
/// pairs on and above the diagonal are counted, and a task writes its tile's mirror image too.
fn compare(
    rows: &[Mask],
    columns: Option<&[Mask]>,
    blocks: usize,
    metric: OverlapMetric,
    mut output: ViewMut,
) -> Result<()> {
    let (is_mirrored, width) = (columns.is_none(), if columns.is_none() { ROWS } else { COLUMNS });
    let columns = columns.unwrap_or(rows);
    let (cycles, across) = (output.layout().len().saturating_mul(10 + blocks / 4), columns.len().div_ceil(width));
    pages::fault_in(&mut output)?;
    let output = Tiles::new(output, [ROWS, width])?;
    executor::for_each(0..rows.len().div_ceil(ROWS) * across, cycles, |task| {
        let (down, along) = (task / across, task % across);
        if is_mirrored && along < down {
            return Ok(());
        }
        let (target, mut shared) = (output.claim([down, along]), [[0.0; COLUMNS]; ROWS]);
        let rows = &rows[down * ROWS..][..target.shape()[0]];
        let columns = &columns[along * width..][..target.shape()[1]];
        dispatch!(simd => count_tile(simd, rows, columns, is_mirrored && along == down, &mut shared));
        if is_mirrored && along > down {
            let mut mirrored: [[f64; ROWS]; ROWS] = from_fn(|column| from_fn(|row| shared[row][column]));
            write_tile(columns, rows, metric, &mut mirrored, output.claim([along, down]))?;
        }
        write_tile(rows, columns, metric, &mut shared, target)
    })
}

/// Counts the pixels that each of `rows` shares with each of `columns`, which may be the same masks.
#[inline(always)]
fn count_tile<S: Simd>(simd: S, rows: &[Mask], columns: &[Mask], are_same: bool, tile: &mut [[f64; COLUMNS]; ROWS]) {
    let (mut edges, mut reach) = ([[0; ROWS]; 4], Range { start: usize::MAX, end: 0 });
    for (nth, row) in rows.iter().enumerate().filter(|(_, row)| row.area > 0.0) {
        edges.iter_mut().zip(row.bounds.0).for_each(|(edges, edge)| edges[nth] = edge);
        let own = row.common_blocks(row);
        reach = reach.start.min(own.start)..reach.end.max(own.end);
    }
    // For each column, a bit for each row whose bounds meet its own.
    let mut meeting = [0u64; COLUMNS];
    for (nth, column) in columns.iter().enumerate() {
        let (own, mut bits) = (column.bounds.0, if are_same { (2 << nth) - 1 } else { u64::MAX });
        for axis in 0..2 {
            let (near, far) = (u32x16::from_slice(simd, &edges[axis]), u32x16::from_slice(simd, &edges[axis + 2]));
            bits &= (near.simd_lt(own[axis + 2]) & far.simd_gt(own[axis])).to_bitmask();
        }
        meeting[nth] = bits;
    }
    for start in reach.step_by(BAND) {
        for (along, (column, &meeting)) in columns.iter().zip(&meeting).enumerate() {
            for down in SetBits(meeting) {
                let common = column.common_blocks(&rows[down]);
                let within = common.start.max(start)..common.end.min(start + BAND);
                tile[down][along] += column.intersection(simd, &rows[down], within);
            }
        }
    }
    if are_same {
        for down in 1..rows.len() {
            let (above, rest) = tile.split_at_mut(down);
            rest[0].iter_mut().zip(above).for_each(|(count, row)| *count = row[down]);
        }
    }
}

/// Turns the counts of shared pixels in `tile` into overlaps, and copies those to `target`.
fn write_tile<const WIDTH: usize>(
    rows: &[Mask],
    columns: &[Mask],
    metric: OverlapMetric,
    tile: &mut [[f64; WIDTH]; ROWS],
    target: ViewMut,
) -> Result<()> {
    let areas: [f64; WIDTH] = from_fn(|nth| columns.get(nth).map_or(0.0, |column| column.area));
    dispatch!(_simd => for (row, values) in rows.iter().zip(&mut *tile) {
        for (value, &area) in values.iter_mut().zip(&areas[..columns.len()]) {
            *value = overlap(metric, *value, [row.area, area]);
        }
    });
    copy(View::with_strides(tile.as_flattened(), target.shape(), &[WIDTH, 1])?, target);
    Ok(())
}
