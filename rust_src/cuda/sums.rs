//! A gradient that many threads add to. `cuda/sums.cuh` has the device's side.

use bytemuck::{Pod, Zeroable};

use super::launch::{BLOCK, Context, Tensor, for_real, product};
use super::{Buffer, elementwise};
use crate::dtype::DType;
use crate::{Result, View, ViewMut};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Params {
    values: u64,
    fixed: u64,
    largest: u64,
    factors: u64,
    len: u64,
    terms: u64,
    products: u64,
}

/// What limits the size of a sum: each of its `terms` adds up `products` of one element from each of the `factors`.
pub(crate) struct Bound<'a> {
    pub terms: usize,
    pub products: usize,
    /// At most three.
    pub factors: &'a [View<'a>],
}

/// Zeros at first, in the shape of `target` with axis 1 last, so that a warp's atomics fall side by side.
pub(crate) struct Sums<'a> {
    pub params: Params,
    dtype: DType,
    target: ViewMut<'a>,
    _memory: Buffer,
}

impl<'a> Sums<'a> {
    pub fn new(context: &Context, target: ViewMut<'a>, dtype: DType, bound: Bound) -> Result<Self> {
        const MAGNITUDE_BYTES: usize = 256;
        let (len, is_fixed) = (target.layout().len(), context.is_deterministic()?);
        let copies = if is_fixed { 3 } else { 1 };
        let memory = context.allocate_zeroed(product([len, dtype.size(), copies]).saturating_add(MAGNITUDE_BYTES))?;
        let first = memory.address + MAGNITUDE_BYTES as u64;
        if is_fixed {
            for (&factor, place) in bound.factors.iter().zip(0..) {
                elementwise::largest_magnitude(context, factor, memory.address + 8 * place)?;
            }
        }
        let params = Params {
            values: first + ((copies - 1) * len * dtype.size()) as u64,
            fixed: if is_fixed { first } else { 0 },
            largest: memory.address,
            factors: bound.factors.len() as u64,
            len: len as u64,
            terms: bound.terms as u64,
            products: bound.products as u64,
        };
        Ok(Self { params, dtype, target, _memory: memory })
    }

    /// Writes the sums to the target.
    pub fn finish(self, context: &Context) -> Result<()> {
        let layout = *self.target.layout();
        if self.params.fixed != 0 {
            let blocks = layout.len().div_ceil(BLOCK);
            context.launch(&elementwise::MODULE, &for_real("unfix", self.dtype), blocks, BLOCK, &self.params)?;
        }
        let sums = Tensor::channels_last(self.params.values, self.dtype, layout.padded_shape())?;
        elementwise::convert(context, sums, self.target.into(), layout.padded_shape())
    }
}
