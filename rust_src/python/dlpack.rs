//! Imports tensors through DLPack: by the C exchange API where the producer has it, and by capsule otherwise.

use dlpark::ffi::{DLDataType, DLDataTypeCode};
use dlpark::python::consumer::exchange::ExchangeApi;
use dlpark::python::{ImportedDlpack, from_dlpack};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict};

use super::torch;
use crate::dtype::DType;

/// Also returns the producer's current stream, if it tells.
pub(super) fn import(object: &Bound<PyAny>, torch: Option<&torch::Torch>) -> PyResult<(ImportedDlpack, Option<usize>)> {
    static VERSIONED: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = object.py();
    let capsule = if let Some(torch) = torch {
        if let Some(api) = ExchangeApi::from_object(object.as_borrowed())? {
            let (tensor, stream) = api.import_managed_no_sync(object.as_borrowed())?.into_parts();
            return Ok((ImportedDlpack::Versioned(tensor), Some(stream as usize)));
        }
        torch.to_dlpack.bind(py).call1((object,))?
    } else {
        // Only a versioned capsule can carry a read-only array, but old producers do not know the keyword.
        let keywords = VERSIONED.get_or_try_init(py, || {
            pyo3::types::IntoPyDict::into_py_dict([(intern!(py, "max_version"), (1, 0))], py).map(Bound::unbind)
        })?;
        match object.call_method(intern!(py, "__dlpack__"), (), Some(keywords.bind(py))) {
            Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0(intern!(py, "__dlpack__")),
            capsule => capsule,
        }?
    };
    Ok((from_dlpack(capsule.cast::<PyCapsule>()?.as_any().as_borrowed(), None, None)?, None))
}

pub(super) fn dtype(dtype: DLDataType) -> Result<DType, String> {
    Ok(match (dtype.code, dtype.bits, dtype.lanes) {
        (DLDataTypeCode::FLOAT, 16, 1) => DType::F16,
        (DLDataTypeCode::BFLOAT, 16, 1) => DType::BF16,
        (DLDataTypeCode::FLOAT, 32, 1) => DType::F32,
        (DLDataTypeCode::FLOAT, 64, 1) => DType::F64,
        (DLDataTypeCode::INT, 8, 1) => DType::I8,
        (DLDataTypeCode::INT, 16, 1) => DType::I16,
        (DLDataTypeCode::INT, 32, 1) => DType::I32,
        (DLDataTypeCode::INT, 64, 1) => DType::I64,
        (DLDataTypeCode::BOOL, 8, 1) => DType::Bool,
        (DLDataTypeCode::UINT, 8, 1) => DType::U8,
        (DLDataTypeCode::UINT, 16, 1) => DType::U16,
        (DLDataTypeCode::UINT, 32, 1) => DType::U32,
        (DLDataTypeCode::UINT, 64, 1) => DType::U64,
        (DLDataTypeCode::COMPLEX, bits, _) => return Err(format!("complex{bits}")),
        (code, bits, lanes) => return Err(format!("DLPack type {} of {lanes} x {bits} bits", code.0)),
    })
}
