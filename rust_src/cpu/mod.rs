//! What the CPU kernels share.

pub(crate) mod bilinear;
pub(crate) mod convert;
pub(crate) mod copy;
pub(crate) mod corners;
pub(crate) mod executor;
pub(crate) mod gemm;
pub(crate) mod labels;
pub(crate) mod pages;
pub(crate) mod rotated;
pub(crate) mod simd;
pub(crate) mod sort;
pub(crate) mod stream;
