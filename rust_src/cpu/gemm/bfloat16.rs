//! The matrix kernel on pairs of bfloat16, of which AVX-512 multiplies and adds two in each lane.
//!
//! The instructions read and write subnormal numbers as zero.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;
use std::sync::LazyLock;

use bytemuck::cast;

use super::Product;
use super::zmm::Zmm;
use crate::cpu::simd;
use crate::vector::{LANES, Lanes};

/// Exists only where the CPU has AVX-512 with its BW and BF16 extensions.
#[derive(Clone, Copy)]
pub(crate) struct Bfloat16(());

impl Bfloat16 {
    /// Only on AMD's CPUs. Intel's have the instruction too, but are reported to be slower with it than in float32.
    pub(super) fn get() -> Option<Self> {
        static IS_FAST: LazyLock<bool> = LazyLock::new(|| {
            #[allow(unused_unsafe, reason = "older compilers ask for it")]
            // SAFETY: every x86-64 CPU has the instruction, and this leaf.
            let CpuidResult { ebx, ecx, edx, .. } = unsafe { __cpuid(0) };
            [ebx, edx, ecx].map(u32::to_le_bytes).as_flattened() == b"AuthenticAMD"
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512bf16")
        });
        (simd::has_wide_registers() && *IS_FAST).then_some(Self(()))
    }

    pub(super) fn run(self, product: Product<f32>, result: &mut [f32], pitch: usize, add: bool) {
        #[target_feature(enable = "avx512bw,avx512bf16")]
        fn run(product: Product<f32>, result: &mut [f32], pitch: usize, add: bool) {
            // SAFETY: this function has the features.
            product.in_blocks::<_, 6, 4>(unsafe { Zmm::<true>::new() }, result, pitch, add);
        }
        // SAFETY: `self` shows that the CPU has the features.
        unsafe { run(Product { steps: product.steps.div_ceil(2), ..product }, result, pitch, add) }
    }

    /// Moves numbers `2n` and `2n + 1` of each row to its place `n`. The rest of that vector of places becomes zero.
    pub(super) fn pair_within_rows(self, data: &mut [f32], [rows, len]: [usize; 2], pitch: usize) {
        #[target_feature(enable = "avx512bw,avx512bf16")]
        fn pair(row: &mut [f32], len: usize) {
            for first in (0..len).step_by(2 * LANES) {
                let (low, high) = (padded(&row[first..len]), padded(&row[len.min(first + LANES)..len]));
                *vector_at(row, first / 2) = cast(rounded(low, high));
            }
        }
        // SAFETY: as in `run`.
        data.chunks_mut(pitch).take(rows).for_each(|row| unsafe { pair(row, len) });
    }

    /// Moves rows `2n` and `2n + 1` to row `n`. An odd last row is paired with zeros.
    pub(super) fn pair_rows(self, data: &mut [f32], size: [usize; 2], pitch: usize) {
        #[target_feature(enable = "avx512bw,avx512bf16")]
        fn pair(data: &mut [f32], [rows, len]: [usize; 2], pitch: usize) {
            let interleaving: [u16; 2 * LANES] = std::array::from_fn(|half| (half / 2 + half % 2 * LANES) as u16);
            for row in (0..rows).step_by(2) {
                for first in (0..len).step_by(LANES) {
                    let upper = *vector_at(data, row * pitch + first);
                    let lower = if row + 1 < rows { *vector_at(data, (row + 1) * pitch + first) } else { [0.0; LANES] };
                    let pairs = _mm512_permutexvar_epi16(cast(interleaving), rounded(cast(upper), cast(lower)));
                    *vector_at(data, row / 2 * pitch + first) = cast(pairs);
                }
            }
        }
        // SAFETY: as in `run`.
        unsafe { pair(data, size, pitch) }
    }
}

#[inline(always)]
fn vector_at(data: &mut [f32], first: usize) -> &mut Lanes<f32> {
    data[first..].first_chunk_mut().expect("rows have room for whole vectors")
}

/// The first vector of `values`, with zeros if they end sooner.
#[inline]
#[target_feature(enable = "avx512f")]
fn padded(values: &[f32]) -> __m512 {
    if let Some(&whole) = values.first_chunk::<LANES>() {
        return cast(whole);
    }
    // SAFETY: the mask has a bit for each of the values, and no other lane is read.
    unsafe { _mm512_maskz_loadu_ps((1 << values.len()) - 1, values.as_ptr()) }
}

/// The lanes of `low` and then those of `high`, each to the nearest bfloat16.
#[inline]
#[target_feature(enable = "avx512bf16")]
fn rounded(low: __m512, high: __m512) -> __m512i {
    // SAFETY: any bits are valid in both types.
    unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low)) }
}
