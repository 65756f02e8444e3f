//! The gradients of deformable attention on the CPU.
//!
//! Those of locations and weights belong to queries, and are cut into tasks as the forward pass is. That of the value
//! belongs to pixels. Each pixel has one task, which adds its terms in an order that follows from the shapes.

mod by_band;
mod by_head;
mod positions;

use super::{MsDeformAttnGradients, MsDeformAttnInputs, Plan};
use crate::cpu::convert::Stored;
use crate::cpu::pages;
use crate::{Result, View};

/// `grad_output` is `[B, Q, heads, D]`.
pub(super) fn run<T: Stored>(
    plan: &Plan,
    inputs: &MsDeformAttnInputs,
    grad_output: View,
    gradients: MsDeformAttnGradients,
) -> Result<()> {
    let MsDeformAttnGradients { value, sampling_locations, attention_weights } = gradients;
    positions::run::<T>(plan, inputs, grad_output, [sampling_locations, attention_weights])?;
    let Some(mut target) = value.filter(|target| target.layout().len() > 0) else { return Ok(()) };
    pages::fault_in(&mut target)?;
    if by_band::suits::<T::Real>(plan) {
        by_band::run::<T::Real>(plan, inputs, grad_output, target)
    } else {
        by_head::run::<T::Real>(plan, inputs, grad_output, target)
    }
}
