//! The result of suppression, whose length is known only once the kernels have run.
#![allow(unsafe_code)]

use super::launch::Context;
use super::{Buffer, Gpu};
use crate::{Error, Result, memory};

/// Kept indices, as `i64`s on the device.
pub(crate) struct KeptIndices<'a> {
    gpu: &'a Gpu,
    address: u64,
    len: usize,
    _memory: Option<Buffer>,
}

impl<'a> KeptIndices<'a> {
    pub fn none(gpu: &'a Gpu) -> Self {
        Self { gpu, address: 0, len: 0, _memory: None }
    }

    /// Waits for the kernels. `totals` is two words: the number kept, and what `check_label` in `cuda/nms.cuh` found.
    ///
    /// # Safety
    /// `memory` must hold those words, and that number of indices at `address`.
    pub unsafe fn wait(context: &Context<'a>, totals: u64, address: u64, memory: Buffer) -> Result<Self> {
        let mut results = [0u64; 2];
        // SAFETY: the caller's promise.
        unsafe { context.download(totals, &mut results) }?;
        let [len, bad_row] = results;
        if bad_row != 0 {
            return Err(Error::input("idxs", "whole numbers", format!("a fraction or no number in row {}", !bad_row)));
        }
        Ok(Self { gpu: context.gpu, address, len: len as usize, _memory: Some(memory) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// `target` must be a dense vector of `len` `i64`s.
    pub fn copy_to(&self, mut target: crate::ViewMut) -> Result<()> {
        crate::device::common([("scores", Some(self.gpu)), ("result", target.gpu())])?;
        assert!(
            target.dtype() == crate::dtype::DType::I64
                && target.shape() == [self.len]
                && target.layout().is_row_major()
        );
        if self.len == 0 {
            return Ok(());
        }
        // SAFETY: `self` owns that many indices, and the target has just been checked to hold them.
        unsafe { Context::enter(self.gpu)?.copy(self.address, target.as_mut_ptr() as u64, 8 * self.len) }
    }

    pub fn download(&self) -> Result<Vec<usize>> {
        let mut indices = memory::filled(0i64, self.len)?;
        if self.len > 0 {
            // SAFETY: `self` owns that many indices.
            unsafe { Context::enter(self.gpu)?.download(self.address, &mut indices) }?;
        }
        memory::collect(indices.into_iter().map(|index| index as usize))
    }
}
