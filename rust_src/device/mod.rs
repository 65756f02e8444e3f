//! Where the tensors of a call live.

#[cfg(feature = "cuda")]
pub(crate) mod gpu;

use crate::{Error, Result};
#[cfg(feature = "cuda")]
pub(crate) use gpu::Gpu;

/// Without the feature `cuda` there is no such thing.
#[cfg(not(feature = "cuda"))]
#[derive(Debug, PartialEq)]
pub(crate) enum Gpu {}

/// The GPU that all of `tensors` are on, or `None` for the CPU. Each comes with its name.
#[inline]
pub(crate) fn common<'a>(
    tensors: impl IntoIterator<Item = (&'static str, Option<&'a Gpu>)>,
) -> Result<Option<&'a Gpu>> {
    let mut tensors = tensors.into_iter();
    let Some((first_name, first)) = tensors.next() else { return Ok(None) };
    let Some((name, other)) = tensors.find(|tensor| tensor.1 != first) else { return Ok(first) };
    let place = |gpu: Option<&Gpu>| gpu.map_or("the CPU".into(), |gpu| format!("{gpu:?}"));
    Err(Error::input(
        name,
        format!("a tensor on the same device as {first_name}, {}", place(first)),
        format!("one on {}", place(other)),
    ))
}

/// Refuses a tensor on a GPU. `reason` goes on from "a tensor on the CPU, ".
pub(crate) fn expect_cpu(name: &'static str, gpu: Option<&Gpu>, reason: &str) -> Result<()> {
    gpu.map_or(Ok(()), |gpu| {
        Err(Error::input(name, format!("a tensor on the CPU, {reason}"), format!("one on {gpu:?}")))
    })
}

/// Returns from the calling function with `$body` if `$gpu`, an `Option<&Gpu>`, is a GPU.
macro_rules! return_on_gpu {
    ($gpu:ident => $body:expr) => {
        if let Some($gpu) = $gpu {
            #[cfg(feature = "cuda")]
            return $body;
            #[cfg(not(feature = "cuda"))]
            match *$gpu {}
        }
    };
}
pub(crate) use return_on_gpu;
