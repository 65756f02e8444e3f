//! The matrix kernel in 512-bit registers on Skylake and Cascade Lake.
//!
//! `fearless_simd` gives those CPUs AVX2, as they lack later extensions. That suits kernels that wait for memory, but
//! would halve the speed of this one.
#![allow(unsafe_code)]

use bytemuck::cast_slice_mut;

use super::Product;
use super::zmm::Zmm;
use crate::cpu::simd;
use crate::dtype::DType;
use crate::real::Real;

/// Does the work of [`Product::run`] and returns true, if this is the level in use and `F` is `f32`.
pub(super) fn try_run<F: Real>(product: Product<F>, result: &mut [F], pitch: usize, add: bool) -> bool {
    #[target_feature(enable = "avx512f")]
    fn run(product: Product<f32>, result: &mut [f32], pitch: usize, add: bool) {
        // SAFETY: this function has the feature.
        product.in_blocks::<_, 6, 4>(unsafe { Zmm::<false>::new() }, result, pitch, add);
    }

    let applies = F::DTYPE == DType::F32 && simd::is_avx512f();
    if applies {
        // SAFETY: that level is offered only where the CPU has the feature.
        unsafe { run(product.as_f32(), cast_slice_mut(result), pitch, add) };
    }
    applies
}
