//! What each family's random calls are made of.

use boxwood::{Element, Result, ViewMut};

use super::draw::{Draw, Tensor};

/// What a call returned, and the outputs that it was given.
pub type Outcome = (Result<()>, Vec<Tensor>);
pub type Operator = (&'static str, fn(&mut Draw) -> Outcome);

pub fn call<const N: usize>(
    mut outputs: [Tensor; N],
    operator: impl FnOnce(&mut [Tensor; N]) -> Result<()>,
) -> Outcome {
    (operator(&mut outputs), outputs.into())
}

/// Like [`call`], with a random choice of the gradients of `shapes`.
pub fn call_backward<const N: usize>(
    draw: &mut Draw,
    shapes: [&[usize]; N],
    operator: impl FnOnce([Option<ViewMut>; N]) -> Result<()>,
) -> Outcome {
    let mut wanted = shapes.map(|shape| (draw.rng.u8(..4) > 0).then(|| draw.float_output(shape)));
    let result = operator(wanted.each_mut().map(|tensor| tensor.as_mut()?.target().ok()));
    (result, wanted.into_iter().flatten().filter(|tensor| tensor.view().is_ok()).collect())
}

/// Like [`call`], for an operator that allocates its result. That must have `shape`, unless the draw spoils some shapes.
pub fn call_owned<T: Element>(
    draw: &Draw,
    shape: &[usize],
    operator: impl FnOnce() -> Result<boxwood::Tensor<T>>,
) -> Outcome {
    call([], |_| operator().map(|result| assert!(draw.may_spoil() || result.shape() == shape, "{:?}", result.shape())))
}
