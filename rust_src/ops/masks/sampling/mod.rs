//! Bilinear resampling of small masks, which pasting and resizing share.
//!
//! It is separable. Each row of a mask that is needed is stretched to the result's width, and each row of the result
//! is a blend of such lines. No product is fused, and every kernel here sums in the same order, so all of them, every
//! SIMD level and the GPU put the same pixels above a threshold.

pub(super) mod argmax;
pub(crate) mod axis;
mod columns;
pub(super) mod grid;
mod lines;
pub(super) mod outline;
pub(super) mod stretch;

use crate::cpu::copy::RowMajor;
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View};

const LONGEST_SIDE: usize = i32::MAX as usize;

pub(super) fn are_sides(sides: [usize; 2]) -> bool {
    sides.iter().all(|side| (1..=LONGEST_SIDE).contains(side))
}

pub(super) fn expect_sides(argument: &'static str, sides: [usize; 2]) -> Result<()> {
    if are_sides(sides) {
        return Ok(());
    }
    Err(Error::input(argument, "a height and a width from 1 to 2^31 - 1", format!("{sides:?}")))
}

/// Checks the shapes of some masks and of the `tables` that have a box for each. Returns `[N, h, w]`.
pub(super) fn dims(masks: &Layout, tables: &[(&'static str, Option<&Layout>)]) -> Result<[usize; 3]> {
    let (&[count, height, width] | &[count, 1, height, width]) = masks.shape() else {
        return Err(masks.wrong_shape("masks", "[N, h, w] or [N, 1, h, w]"));
    };
    if !are_sides([height, width]) {
        return Err(masks.wrong_shape("masks", "with a height and a width from 1 to 2^31 - 1"));
    }
    for &(name, table) in tables {
        match table {
            Some(table) if table.shape() != [count, 4] => {
                return Err(table.wrong_shape(name, &format!("[{count}, 4], with a row for each of the masks")));
            }
            Some(table) if table.dtype == DType::Bool => return Err(Error::input(name, "real numbers", "bool")),
            _ => {}
        }
    }
    Ok([count, height, width])
}

/// `[N, h, w]`, of masks that have passed [`dims`].
pub(super) fn planes(masks: View) -> View {
    if masks.shape().len() == 4 { masks.select(1, 0) } else { masks }
}

/// Checks the output that `masks` are resampled to. Returns its height and width.
pub(super) fn expect_output(output: &Layout, masks: View, threshold: Option<f64>) -> Result<[usize; 2]> {
    let size = output_size(output, masks.shape()[0])?;
    match threshold {
        Some(_) if !matches!(output.dtype, DType::U8 | DType::Bool) => {
            return Err(Error::input("output", "uint8, since there is a threshold", output.dtype.name()));
        }
        Some(_) => {}
        None if !masks.dtype().is_float() => {
            return Err(Error::input("masks", "floats, unless there is a threshold", masks.dtype().name()));
        }
        None => output.expect_float("output")?,
    }
    Ok(size)
}

pub(super) fn output_size(output: &Layout, count: usize) -> Result<[usize; 2]> {
    match *output.shape() {
        [planes, height, width] if planes == count && are_sides([height, width]) => Ok([height, width]),
        _ => Err(output.wrong_shape("output", &format!("[{count}, H, W], with sides from 1 to 2^31 - 1"))),
    }
}

/// A box for each mask. Without a table, each is the whole plane.
pub(super) struct Boxes<'a>(Option<RowMajor<'a, f64>>);

impl<'a> Boxes<'a> {
    pub fn new(table: Option<View<'a>>) -> Result<Self> {
        Ok(Self(table.map(RowMajor::of).transpose()?))
    }

    /// The two edges along x for `axis` 0, and along y for 1.
    pub fn edges(&self, nth: usize, axis: usize) -> [f64; 2] {
        self.0.as_deref().map_or(axis::UNBOUNDED, |table| [table[4 * nth + axis], table[4 * nth + axis + 2]])
    }
}
