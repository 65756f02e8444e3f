//! Passes over a whole tensor of four axes.
#![allow(unsafe_code)]

use super::generated::elementwise::ElementwiseParams;
use super::launch::{BLOCK, Context, Module, Tensor, module, product};
use crate::{Result, View};

pub(super) static MODULE: Module = module!("elementwise");

/// Neighbouring threads go along the axis that is densest in `lead`.
///
/// # Safety
/// What `kernel` reads of `source` and writes of `target` over `shape` must be the caller's.
unsafe fn run(
    context: &Context,
    kernel: &str,
    [source, target]: [Tensor; 2],
    lead: Tensor,
    shape: [usize; 4],
) -> Result<()> {
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&axis| std::cmp::Reverse(lead.strides[axis]));
    let reordered = |tensor: Tensor| Tensor { strides: order.map(|axis| tensor.strides[axis]), ..tensor };
    let params = ElementwiseParams {
        source: reordered(source),
        target: reordered(target),
        shape: order.map(|axis| shape[axis] as u64),
    };
    // SAFETY: the caller's promise. The axes were reordered alike in the shape and in the strides.
    unsafe { context.launch(&MODULE, kernel, product(shape).div_ceil(BLOCK), BLOCK, &params) }
}

/// Copies between float tensors of any dtypes and strides.
///
/// # Safety
/// Both must describe memory of this `shape`, which the caller may read and write in turn.
pub(crate) unsafe fn convert(context: &Context, source: Tensor, target: Tensor, shape: [usize; 4]) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { run(context, "convert", [source, target], target, shape) }
}

/// Raises the float64 at `address` to the largest finite magnitude in `source`.
///
/// # Safety
/// The caller must be free to write that float64.
pub(crate) unsafe fn largest_magnitude(context: &Context, source: View, address: u64) -> Result<()> {
    if source.shape().len() > 4 {
        // The only such tensors have their levels here, of which there are few.
        // SAFETY: the caller's promise.
        let level = |nth| unsafe { largest_magnitude(context, source.select(3, nth), address) };
        return (0..source.shape()[3]).try_for_each(level);
    }
    let (shape, source) = (source.layout().padded_shape(), source.into());
    // SAFETY: the source is a view of that shape, and the target has no strides.
    unsafe { run(context, "largest_magnitude", [source, Tensor { data: address, ..Tensor::default() }], source, shape) }
}
