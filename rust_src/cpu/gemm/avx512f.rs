//! The matrix kernel in 512-bit registers on Skylake and Cascade Lake.
//!
//! `fearless_simd` gives those CPUs AVX2, as they lack later extensions. That suits kernels that wait for memory, but
//! would halve the speed of this one.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice_mut};

use super::{Product, Registers};
use crate::cpu::simd;
use crate::dtype::DType;
use crate::real::Real;
use crate::vector::Lanes;

/// Exists only where the CPU has AVX-512F.
#[derive(Clone, Copy)]
struct Avx512F;

impl Registers<f32> for Avx512F {
    type Vector = __m512;

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: `self` shows that the CPU has the instruction.
        unsafe { _mm512_set1_ps(value) }
    }
    #[inline(always)]
    fn load(self, from: &Lanes<f32>) -> __m512 {
        cast(*from)
    }
    #[inline(always)]
    fn store(self, vector: __m512, to: &mut Lanes<f32>) {
        *to = cast(vector);
    }
    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, addend: __m512) -> __m512 {
        // SAFETY: as in `splat`.
        unsafe { _mm512_fmadd_ps(a, b, addend) }
    }
    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        // SAFETY: as in `splat`.
        unsafe { _mm512_add_ps(a, b) }
    }
}

/// Does the work of [`Product::run`] and returns true, if this is the level in use and `F` is `f32`.
pub(super) fn try_run<F: Real>(product: Product<F>, result: &mut [F], pitch: usize, add: bool) -> bool {
    #[target_feature(enable = "avx512f")]
    fn run(product: Product<f32>, result: &mut [f32], pitch: usize, add: bool) {
        product.in_blocks::<_, 6, 4>(Avx512F, result, pitch, add);
    }

    let applies = F::DTYPE == DType::F32 && simd::is_avx512f();
    if applies {
        // SAFETY: that level is offered only where the CPU has the feature.
        unsafe { run(product.as_f32(), cast_slice_mut(result), pitch, add) };
    }
    applies
}
