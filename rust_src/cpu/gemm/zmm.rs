//! 512-bit registers, for the kernels whose instructions `fearless_simd` has no level for.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::cast;

use super::Registers;
use crate::vector::Lanes;

/// With `HAS_PAIRS`, each lane of a factor is two bfloat16 numbers, and both products are added.
#[derive(Clone, Copy)]
pub(super) struct Zmm<const HAS_PAIRS: bool>(());

impl<const HAS_PAIRS: bool> Zmm<HAS_PAIRS> {
    /// # Safety
    /// The CPU must have AVX-512F, and with `HAS_PAIRS` its BF16 extension.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl<const HAS_PAIRS: bool> Registers<f32> for Zmm<HAS_PAIRS> {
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
        if HAS_PAIRS {
            // SAFETY: as in `splat`, and any bits are valid in both types.
            unsafe { _mm512_dpbf16_ps(addend, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b)) }
        } else {
            // SAFETY: as in `splat`.
            unsafe { _mm512_fmadd_ps(a, b, addend) }
        }
    }
    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        // SAFETY: as in `splat`.
        unsafe { _mm512_add_ps(a, b) }
    }
}
