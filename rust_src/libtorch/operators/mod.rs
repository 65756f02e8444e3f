//! The operators. Each allocates its results with the dtypes and strides that the Python package's fake kernel
//! promises, because a compiled model relies on those.
#![deny(unsafe_code)]

mod deformable;
mod masks;
mod nms;
mod overlap;
mod roi;

use super::kernel::Operator;
use super::stack::Selection;
use super::tensor::{Device, Tensor};
use crate::binding::kept::Kept;
use crate::dtype::DType;
use crate::{Result, View, memory};

pub(super) fn all() -> Vec<Operator> {
    let families = [deformable::operators, masks::operators, nms::operators, overlap::operators, roi::operators];
    families.into_iter().flat_map(|family| family()).collect()
}

/// The dtype of features, which their result takes. `name` is the argument that errors blame.
fn float_dtype(name: &'static str, features: &Tensor) -> Result<DType> {
    features.layout.expect_float(name)?;
    Ok(features.layout.dtype)
}

/// The dtype of a result that is computed from `tensor`, which may hold integers.
fn float_or_float32(tensor: &Tensor) -> DType {
    if tensor.layout.dtype.is_float() { tensor.layout.dtype } else { DType::F32 }
}

fn index_vector(indices: impl ExactSizeIterator<Item = usize>, device: Device) -> Result<Tensor> {
    let indices = memory::collect(indices.map(|index| index as i64))?;
    Tensor::of(View::new(&indices, &[indices.len()])?, DType::I64, device)
}

fn kept_vector(kept: &Kept, device: Device) -> Result<Selection<Tensor>> {
    Tensor::empty(&[kept.len()], DType::I64, device)?.filled(|indices| kept.copy_to(indices)).map(Selection)
}
