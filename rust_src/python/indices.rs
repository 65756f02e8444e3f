//! Hands kept indices to Python, in a vector that `allocate(count)` makes.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::Error;
use crate::cuda::kept::Kept;
use crate::dtype::DType;

fn vector<'py>(allocate: &Bound<'py, PyAny>, len: usize) -> PyResult<(Bound<'py, PyAny>, Tensor)> {
    let result = allocate.call1((len,))?;
    let indices = Tensor::borrow("result", &result)?;
    let layout = *indices.view().layout();
    if layout.dtype != DType::I64 || layout.shape() != [len] || !layout.is_row_major() {
        return Err(Error::input("allocate", "a dense int64 vector", "something else").into());
    }
    Ok((result, indices))
}

pub(super) fn on_gpu<'py>(allocate: &Bound<'py, PyAny>, kept: &Kept) -> PyResult<Bound<'py, PyAny>> {
    let (result, mut indices) = vector(allocate, kept.len())?;
    kept.copy_to(indices.view_mut()?)?;
    Ok(result)
}

pub(super) fn on_cpu<'py>(allocate: &Bound<'py, PyAny>, keep: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let (result, mut indices) = vector(allocate, keep.len())?;
    let indices = indices
        .view_mut()?
        .into_slice::<i64>()
        .ok_or_else(|| Error::input("allocate", "a vector on the CPU", "one on a GPU"))?;
    indices.iter_mut().zip(keep).for_each(|(index, &kept)| *index = kept as i64);
    Ok(result)
}
