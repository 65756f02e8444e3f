//! Passes over a whole tensor of four axes.
#![allow(unsafe_code)]

use std::cmp::Reverse;

use super::generated::F64;
use super::generated::elementwise::{
    BLOCK_PLANES, ConvertParams, LARGEST_PLANE, MagnitudeParams, PlanesParams, SUMMED_COLUMNS, SumRowsParams, TILE,
};
use super::launch::{BLOCK, Context, Module, Tensor, for_real, module, product};
use crate::dtype::DType;
use crate::{Result, View};

pub(super) static MODULE: Module = module!("elementwise");

/// An axis of a copy, with its stride in each tensor.
#[derive(Clone, Copy, Default)]
struct Axis {
    size: u64,
    source: u64,
    target: u64,
    bias: u64,
}

impl Axis {
    fn continues(&self, inner: &Self) -> bool {
        [self.source, self.target, self.bias] == [inner.source, inner.target, inner.bias].map(|step| step * inner.size)
    }
}

/// Joins the axes that can be joined, and returns them with the densest of the source last. Before that comes the densest
/// of the target's others. Also tells whether it is denser there than the last.
fn tile_axes(mut axes: Vec<Axis>) -> ([Axis; 4], bool) {
    axes.retain(|axis| axis.size > 1);
    axes.sort_by_key(|axis| axis.target);
    let densest = |axes: &[Axis]| (0..axes.len()).min_by_key(|&nth| axes[nth].source).unwrap_or(0);
    let is_transposing = densest(&axes) != 0;
    let mut joined: Vec<Axis> = Vec::with_capacity(4);
    for axis in axes {
        match &mut joined[..] {
            // Joined into one, the axes would leave a tile a single row.
            [only] if !is_transposing && only.size >= TILE as u64 => joined.push(axis),
            [.., inner] if axis.continues(inner) => inner.size *= axis.size,
            _ => joined.push(axis),
        }
    }
    let read_along = densest(&joined);
    joined.resize(4, Axis { size: 1, ..Axis::default() });
    joined[..=read_along].rotate_right(1);
    ([3, 2, 1, 0].map(|nth| joined[nth]), is_transposing)
}

/// Describes the copy if one tensor is contiguous, the other has channels last, and their planes are small.
fn small_planes(source: Tensor, target: Tensor, shape: [usize; 4]) -> Option<PlanesParams> {
    let [outer, channels, rows, columns] = shape;
    let (planes, area) = (product([outer, channels]), product([rows, columns]));
    if !(2..=LARGEST_PLANE).contains(&area) || planes > i32::MAX as usize {
        return None;
    }
    let have = |tensor: Tensor, strides: [usize; 4]| {
        (0..4).all(|axis| shape[axis] == 1 || tensor.strides[axis] == strides[axis] as u64)
    };
    let (planar, across) = ([channels * area, area, columns, 1], [channels * area, 1, columns * channels, channels]);
    let is_source_planar = have(source, planar) && have(target, across);
    (is_source_planar || have(source, across) && have(target, planar)).then_some(PlanesParams {
        source,
        target,
        planes: planes as u64,
        channels: channels as u64,
        area: area as u64,
        is_source_planar: is_source_planar.into(),
    })
}

/// Copies between float tensors of any dtypes and strides.
///
/// # Safety
/// Both must describe memory of this `shape`, which the caller may read and write in turn.
pub(crate) unsafe fn convert(context: &Context, source: Tensor, target: Tensor, shape: [usize; 4]) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { convert_with_bias(context, source, None, target, shape) }
}

/// As [`convert`], and adds `bias` along axis 1, which must then be the densest of `source`.
///
/// # Safety
/// As for [`convert`]. The bias must have an element for each place along that axis.
pub(crate) unsafe fn convert_with_bias(
    context: &Context,
    source: Tensor,
    bias: Option<View>,
    target: Tensor,
    shape: [usize; 4],
) -> Result<()> {
    if shape.contains(&0) {
        return Ok(());
    }
    let (has_bias, bias) = (bias.is_some(), bias.map(Tensor::from).unwrap_or_default());
    let real = if [source, target, bias].iter().any(|each| each.dtype == F64) { DType::F64 } else { DType::F32 };
    if let Some(params) = small_planes(source, target, shape).filter(|_| !has_bias) {
        let blocks = (params.planes as usize).div_ceil(BLOCK_PLANES);
        // SAFETY: the caller's promise, and the tensors are laid out as the kernel assumes.
        return unsafe { context.launch(&MODULE, &for_real("transpose_planes", real), blocks, BLOCK_PLANES, &params) };
    }
    let axis = |nth: usize| Axis {
        size: shape[nth] as u64,
        source: source.strides[nth],
        target: target.strides[nth],
        bias: if nth == 1 { bias.strides[0] } else { 0 },
    };
    let (axes, is_transposing) = tile_axes((0..4).map(axis).collect());
    assert!(axes[..3].iter().all(|axis| axis.bias == 0), "the bias must lie along the source's densest axis");
    let params = ConvertParams {
        source: Tensor { strides: axes.map(|axis| axis.source), ..source },
        target: Tensor { strides: axes.map(|axis| axis.target), ..target },
        bias: Tensor { strides: axes.map(|axis| axis.bias), ..bias },
        shape: axes.map(|axis| axis.size),
        is_transposing: is_transposing.into(),
    };
    let [a, b, rows, columns] = params.shape.map(|size| size as usize);
    let blocks = product([a, b, rows.div_ceil(TILE), columns.div_ceil(TILE)]);
    // SAFETY: the caller's promise. The axes were joined and reordered alike in the shape and in all strides.
    unsafe { context.launch(&MODULE, &for_real("convert", real), blocks, BLOCK, &params) }
}

/// Adds up the rows of a matrix in float64: first in slabs, which fills the GPU, and then the slabs' sums.
///
/// # Safety
/// The caller must be free to read `source` as `[rows, columns]`, and to write `target` as `[columns]`.
pub(crate) unsafe fn sum_rows(context: &Context, source: Tensor, target: Tensor, shape: [usize; 2]) -> Result<()> {
    const MOST_SLABS: usize = 256;
    let [rows, columns] = shape;
    let launch = |source, target, rows: usize, slab_rows: usize| {
        let params =
            SumRowsParams { source, target, rows: rows as u64, columns: columns as u64, slab_rows: slab_rows as u64 };
        let blocks = product([rows.div_ceil(slab_rows).max(1), columns.div_ceil(SUMMED_COLUMNS)]);
        // SAFETY: each call below gives a source with so many rows, and a target with a row for each slab.
        unsafe { context.launch(&MODULE, "sum_rows", blocks, BLOCK, &params) }
    };
    let target = Tensor { strides: [0, target.strides[0], 0, 0], ..target };
    if rows <= MOST_SLABS {
        return launch(source, target, rows, MOST_SLABS);
    }
    let slab_rows = rows.div_ceil(MOST_SLABS).max(MOST_SLABS);
    let slabs = rows.div_ceil(slab_rows);
    let memory = context.allocate(product([slabs, columns, size_of::<f64>()]))?;
    let sums = Tensor { data: memory.address(), dtype: F64, strides: [columns as u64, 1, 0, 0], ..Tensor::default() };
    launch(source, sums, rows, slab_rows)?;
    launch(sums, target, slabs, MOST_SLABS)
}

/// Raises the float64 at `address` to the largest finite magnitude in `source`.
///
/// # Safety
/// The caller must be free to write that float64.
pub(crate) unsafe fn largest_magnitude(context: &Context, source: View, address: u64) -> Result<()> {
    if source.shape().len() > 4 {
        // The only such tensors have their levels here, of which there are few.
        // SAFETY: the caller's promise.
        let level = |nth| unsafe { largest_magnitude(context, source.select(3, nth), address) };
        return (0..source.shape()[3]).try_for_each(level);
    }
    let (shape, source) = (source.layout().padded_shape(), Tensor::from(source));
    // Neighbouring threads go along the densest axis.
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&axis| Reverse(source.strides[axis]));
    let params = MagnitudeParams {
        source: Tensor { strides: order.map(|axis| source.strides[axis]), ..source },
        shape: order.map(|axis| shape[axis] as u64),
        largest: address,
    };
    // SAFETY: the source is a view, whose axes were reordered alike in the shape and in the strides.
    unsafe { context.launch(&MODULE, "largest_magnitude", product(shape).div_ceil(BLOCK), BLOCK, &params) }
}
