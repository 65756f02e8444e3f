//! Passes over a whole tensor of four axes.

use bytemuck::{Pod, Zeroable};

use super::launch::{BLOCK, Context, Module, Tensor, module, product};
use crate::{Result, View};

pub(super) static MODULE: Module = module!("elementwise");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Params {
    source: Tensor,
    target: Tensor,
    shape: [u64; 4],
}

/// Neighbouring threads go along the axis that is densest in `lead`.
fn run(context: &Context, kernel: &str, [source, target]: [Tensor; 2], lead: Tensor, shape: [usize; 4]) -> Result<()> {
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&axis| std::cmp::Reverse(lead.strides[axis]));
    let reordered = |tensor: Tensor| Tensor { strides: order.map(|axis| tensor.strides[axis]), ..tensor };
    let params =
        Params { source: reordered(source), target: reordered(target), shape: order.map(|axis| shape[axis] as u64) };
    context.launch(&MODULE, kernel, product(shape).div_ceil(BLOCK), BLOCK, &params)
}

/// Copies between float tensors of any dtypes and strides.
pub(crate) fn convert(context: &Context, source: Tensor, target: Tensor, shape: [usize; 4]) -> Result<()> {
    run(context, "convert", [source, target], target, shape)
}

/// Raises the float64 at `address` to the largest finite magnitude in `source`.
pub(crate) fn largest_magnitude(context: &Context, source: View, address: u64) -> Result<()> {
    if source.shape().len() > 4 {
        // The only such tensors have their levels here, of which there are few.
        return (0..source.shape()[3]).try_for_each(|nth| largest_magnitude(context, source.select(3, nth), address));
    }
    let (shape, source) = (source.layout().padded_shape(), source.into());
    run(context, "largest_magnitude", [source, Tensor { data: address, ..Tensor::default() }], source, shape)
}
