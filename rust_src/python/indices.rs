//! Hands kept indices to Python, in a vector that `allocate(count)` makes.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::Error;
use crate::binding::kept::Kept;
use crate::dtype::DType;

pub(super) fn vector<'py>(allocate: &Bound<'py, PyAny>, kept: &Kept) -> PyResult<Bound<'py, PyAny>> {
    let result = allocate.call1((kept.len(),))?;
    let mut indices = Tensor::borrow("result", &result)?;
    let layout = *indices.view().layout();
    if layout.dtype != DType::I64 || layout.shape() != [kept.len()] || !layout.is_row_major() {
        return Err(Error::input("allocate", "a dense int64 vector", "something else").into());
    }
    kept.copy_to(indices.view_mut()?)?;
    Ok(result)
}
