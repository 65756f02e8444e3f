//! A gradient that many threads add to. `cuda/sums.cuh` has the device's side.
#![allow(unsafe_code)]

use super::launch::{BLOCK, Context, Tensor, for_real, product};
use super::{Buffer, elementwise, generated};
use crate::dtype::DType;
use crate::{Result, View, ViewMut};

/// What limits the size of a sum: each of its `terms` adds up `products` of one element from each of the `factors`.
pub(crate) struct Bound<'a> {
    pub terms: usize,
    pub products: usize,
    /// At most three.
    pub factors: &'a [View<'a>],
}

/// Zeros at first, in the shape of `target` with axis 1 last, so that a warp's atomics fall side by side.
/// If the target has that layout and dtype, and the sums need not repeat, they are the target itself.
pub(crate) struct Sums<'a> {
    params: generated::Sums,
    dtype: DType,
    target: ViewMut<'a>,
    /// Absent if the sums are the target itself.
    memory: Option<Buffer>,
}

impl<'a> Sums<'a> {
    pub fn new(context: &Context, mut target: ViewMut<'a>, dtype: DType, bound: Bound) -> Result<Self> {
        const MAGNITUDE_BYTES: usize = 256;
        let (len, is_fixed) = (target.layout().len(), context.is_deterministic()?);
        let own = Tensor::from(target.reborrow());
        let dense = Tensor::channels_last(own.data, dtype, target.layout().padded_shape())?;
        if !is_fixed && len > 0 && (own.dtype, own.strides) == (dense.dtype, dense.strides) {
            // SAFETY: the target is a view, and its elements fill these bytes.
            unsafe { context.zero(own.data, len * dtype.size()) }?;
            let params = generated::Sums { values: own.data, len: len as u64, ..generated::Sums::default() };
            return Ok(Self { params, dtype, target, memory: None });
        }
        let copies = if is_fixed { 3 } else { 1 };
        let memory = context.allocate_zeroed(product([len, dtype.size(), copies]).saturating_add(MAGNITUDE_BYTES))?;
        let first = memory.address() + MAGNITUDE_BYTES as u64;
        if is_fixed {
            for (&factor, place) in bound.factors.iter().zip(0..) {
                // SAFETY: the few magnitudes lie at the start of the memory, before the sums.
                unsafe { elementwise::largest_magnitude(context, factor, memory.address() + 8 * place) }?;
            }
        }
        let params = generated::Sums {
            values: first + ((copies - 1) * len * dtype.size()) as u64,
            fixed: if is_fixed { first } else { 0 },
            largest: memory.address(),
            factors: bound.factors.len() as u64,
            len: len as u64,
            terms: bound.terms as u64,
            products: bound.products as u64,
        };
        Ok(Self { params, dtype, target, memory: Some(memory) })
    }

    /// For the parameter of a kernel that adds to them.
    pub fn params(&self) -> generated::Sums {
        self.params
    }

    /// Where the sums are, in the shape of the target.
    pub fn tensor(&self) -> Result<Tensor> {
        Tensor::channels_last(self.params.values, self.dtype, self.target.layout().padded_shape())
    }

    /// Writes the sums to the target.
    pub fn finish(self, context: &Context) -> Result<()> {
        if self.memory.is_none() {
            return Ok(());
        }
        let layout = *self.target.layout();
        if self.params.fixed != 0 {
            let blocks = layout.len().div_ceil(BLOCK);
            // SAFETY: `new` made `params` describe the memory that `self` owns.
            unsafe {
                context.launch(&elementwise::MODULE, &for_real("unfix", self.dtype), blocks, BLOCK, &self.params)
            }?;
        }
        let sums = self.tensor()?;
        // SAFETY: there is a sum for each element of the target, which is a view.
        unsafe { elementwise::convert(context, sums, self.target.into(), layout.padded_shape()) }
    }
}
