//! The extension module `boxwood._native`. It is private to the Python package.

mod cuda;
mod dlpack;
mod operators;
mod runs;
mod tensor;
mod torch;
mod tuning;
mod yolo;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;

use crate::Error;
use crate::cpu::simd;

pyo3::import_exception!(boxwood._errors, InputError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input { .. } => InputError::new_err(error.to_string()),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
            Error::Device { message } => cuda::take_cause().unwrap_or_else(|| PyRuntimeError::new_err(message)),
        }
    }
}

#[pyfunction]
fn simd_level() -> &'static str {
    crate::simd_level()
}

#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    simd::available().iter().map(|level| level.0).collect()
}

#[pyfunction]
fn set_simd_level(name: &str) -> PyResult<()> {
    Ok(simd::force(name)?)
}

#[pyfunction]
fn rayon_threads() -> usize {
    rayon::current_num_threads()
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        cuda::set_cuda_host,
        operators::{check_shapes, declaration, run, run_to_bytes},
        rayon_threads,
        runs::Runs,
        set_simd_level, simd_level, simd_levels,
        torch::attach_torch,
        tuning::{time_tasks, with_routes},
        yolo::yolo_frames,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        // Asking now records this process as the one that owns the thread pools.
        crate::cpu::executor::is_forked();
        Ok(crate::cpu::simd::choose()?)
    }
}
