//! The precision that the corners of upright boxes need.

use super::copy::RowMajor;
use crate::dtype::DType;
use crate::{Result, View};

/// What upright `boxes` are compared in: float64 if they are that, or are integers too large for float32 to tell apart.
pub(crate) fn corner_dtype(boxes: View) -> Result<DType> {
    const LARGEST_EXACT: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
    if !boxes.dtype().is_wide_integer() {
        return Ok(boxes.dtype());
    }
    let fits = RowMajor::<f64>::of(boxes)?.iter().fold(true, |fits, corner| fits & (corner.abs() <= LARGEST_EXACT));
    Ok(if fits { DType::F32 } else { DType::F64 })
}
