//! Runs an operator as its caller would have it run.

use pyo3::prelude::*;

use super::{torch, tuning};
use crate::cpu::executor;

/// The framework that a call comes from.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub is_torch: bool,
}

impl Caller {
    /// Runs an operator without the GIL, on this framework's threads.
    pub fn run<R: Send>(self, py: Python, operator: impl FnOnce() -> crate::Result<R> + Send) -> PyResult<R> {
        let pool = tuning::recording_pool().or_else(|| self.is_torch.then(torch::pool)?);
        Ok(py.detach(|| executor::with_host_pool(pool, operator))?)
    }
}
