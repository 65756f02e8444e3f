//! Eight or sixteen elements at a time: to and from `f32`, and transposed.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, f64x8, u16x8, u16x16, u32x8, u32x16};
use half::{bf16, f16};

use crate::Element;
use crate::dtype::Scalar;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};

/// A number that a kernel can read where it lies. That is for tensors of which only a small part is read.
pub(crate) trait Stored: Element {
    type Real: Real;
    fn load<S: Simd>(simd: S, values: &[Self; 8]) -> <Self::Real as Real>::Octet<S>;
    fn load_lanes<S: Simd>(simd: S, values: &Lanes<Self>) -> Lanes<Self::Real>;

    #[inline(always)]
    fn load_vector<S: Simd>(simd: S, values: &Lanes<Self>) -> V<Self::Real, S> {
        Vector::load(simd, &Self::load_lanes(simd, values))
    }
}

macro_rules! stored_as_f32 {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            type Real = f32;
            #[inline(always)]
            fn load<S: Simd>(simd: S, values: &[Self; 8]) -> f32x8<S> {
                Self::widen(simd, *values)
            }
            #[inline(always)]
            fn load_lanes<S: Simd>(simd: S, values: &Lanes<Self>) -> Lanes<f32> {
                Self::widen_vector(simd, *values).into()
            }
        }
    )*};
}
stored_as_f32!(f16, bf16, f32);

impl Stored for f64 {
    type Real = f64;
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; 8]) -> f64x8<S> {
        f64x8::simd_from(simd, *values)
    }
    #[inline(always)]
    fn load_lanes<S: Simd>(_: S, values: &Lanes<Self>) -> Lanes<f64> {
        *values
    }
}

macro_rules! stored_as_integers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            type Real = f32;
            #[inline(always)]
            fn load<S: Simd>(simd: S, values: &[Self; 8]) -> f32x8<S> {
                f32x8::from_fn(simd, |lane| values[lane].into())
            }
            #[inline(always)]
            fn load_lanes<S: Simd>(_: S, values: &Lanes<Self>) -> Lanes<f32> {
                let mut wide = [0.0; LANES];
                for lane in 0..LANES {
                    wide[lane] = values[lane].into();
                }
                wide
            }
        }
    )*};
}
stored_as_integers!(u8, u16, i16);

/// A float that is computed with as an `f32`.
pub(super) trait Narrow: Scalar {
    fn widen<S: Simd>(simd: S, values: [Self; 8]) -> f32x8<S>;
    /// Rounds to nearest, ties to even.
    fn narrow<S: Simd>(simd: S, values: f32x8<S>) -> [Self; 8];

    #[inline(always)]
    fn widen_vector<S: Simd>(simd: S, values: Lanes<Self>) -> f32x16<S> {
        let halves = values.as_chunks().0;
        Self::widen(simd, halves[0]).combine(Self::widen(simd, halves[1]))
    }

    #[inline(always)]
    fn narrow_vector<S: Simd>(simd: S, values: f32x16<S>) -> Lanes<Self> {
        let (low, high) = values.split();
        bytemuck::cast([Self::narrow(simd, low), Self::narrow(simd, high)])
    }
}

impl Narrow for f32 {
    #[inline(always)]
    fn widen_vector<S: Simd>(simd: S, values: Lanes<Self>) -> f32x16<S> {
        values.simd_into(simd)
    }

    #[inline(always)]
    fn narrow_vector<S: Simd>(_: S, values: f32x16<S>) -> Lanes<Self> {
        values.into()
    }

    #[inline(always)]
    fn widen<S: Simd>(simd: S, values: [Self; 8]) -> f32x8<S> {
        values.simd_into(simd)
    }

    #[inline(always)]
    fn narrow<S: Simd>(_: S, values: f32x8<S>) -> [Self; 8] {
        values.into()
    }
}

impl Narrow for bf16 {
    #[inline(always)]
    fn widen_vector<S: Simd>(simd: S, values: Lanes<Self>) -> f32x16<S> {
        let (low, high) = u16x16::simd_from(simd, bytemuck::cast::<_, Lanes<u16>>(values)).widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn narrow_vector<S: Simd>(simd: S, values: f32x16<S>) -> Lanes<Self> {
        let bits: u32x16<S> = values.bitcast();
        let rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
        let (low, high) = values.simd_eq(values).select(rounded, u32x16::splat(simd, 0x7fc0)).split();
        bytemuck::cast::<Lanes<u16>, _>(low.narrow(high).into())
    }

    #[inline(always)]
    fn widen<S: Simd>(simd: S, values: [Self; 8]) -> f32x8<S> {
        let values: [u16; 8] = bytemuck::cast(values);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2() {
            return x86::widen_bf16(avx2, values).simd_into(simd);
        }
        let (low, high) = u16x8::simd_from(simd, values).widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn narrow<S: Simd>(simd: S, values: f32x8<S>) -> [Self; 8] {
        let bits: u32x8<S> = values.bitcast();
        let rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
        let (low, high) = values.simd_eq(values).select(rounded, u32x8::splat(simd, 0x7fc0)).split();
        bytemuck::cast::<[u16; 8], _>(low.narrow(high).into())
    }
}

impl Narrow for f16 {
    #[inline(always)]
    fn widen<S: Simd>(simd: S, values: [Self; 8]) -> f32x8<S> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2() {
            return x86::widen_f16(avx2, bytemuck::cast(values)).simd_into(simd);
        }
        let mut wide = [0.0; 8];
        half::slice::HalfFloatSliceExt::convert_to_f32_slice(&values[..], &mut wide);
        wide.simd_into(simd)
    }

    #[inline(always)]
    fn narrow<S: Simd>(_simd: S, values: f32x8<S>) -> [Self; 8] {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = _simd.level().as_avx2() {
            return bytemuck::cast(x86::narrow_f16(avx2, values.into()));
        }
        let mut narrow = [Self::ZERO; 8];
        half::slice::HalfFloatSliceExt::convert_from_f32_slice(&mut narrow[..], values.as_slice());
        narrow
    }
}

#[inline(always)]
pub(super) fn transpose<S: Simd>(_simd: S, mut rows: [f32x8<S>; 8]) -> [f32x8<S>; 8] {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = _simd.level().as_avx2() {
        let mut plain = [[0.0; 8]; 8];
        for row in 0..8 {
            plain[row] = rows[row].into();
        }
        plain = x86::transpose(avx2, plain);
        for row in 0..8 {
            rows[row] = plain[row].simd_into(_simd);
        }
        return rows;
    }
    // Three perfect shuffles of 64 elements are a transposition.
    for _ in 0..3 {
        let before = rows;
        for row in 0..4 {
            (rows[2 * row], rows[2 * row + 1]) = before[row].interleave(before[row + 4]);
        }
    }
    rows
}

/// What portable vectors cannot say: F16C conversions, and shuffles that stay within 128-bit halves.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::kernel;

    kernel!(
        #[inline(always)]
        pub fn widen_bf16(_token: Avx2, values: [u16; 8]) -> [f32; 8] {
            cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(values))))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn widen_f16(_token: Avx2, values: [u16; 8]) -> [f32; 8] {
            cast(_mm256_cvtph_ps(cast(values)))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn narrow_f16(_token: Avx2, values: [f32; 8]) -> [u16; 8] {
            cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn transpose(_token: Avx2, rows: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
            let rows: [__m256; 8] = cast(rows);
            let mut columns = rows;
            for half in 0..2 {
                let mut quads = [rows[0]; 4];
                for row in 0..4 {
                    quads[row] = match half {
                        0 => _mm256_permute2f128_ps::<0x20>(rows[row], rows[row + 4]),
                        _ => _mm256_permute2f128_ps::<0x31>(rows[row], rows[row + 4]),
                    };
                }
                let low = [_mm256_unpacklo_ps(quads[0], quads[1]), _mm256_unpacklo_ps(quads[2], quads[3])];
                let high = [_mm256_unpackhi_ps(quads[0], quads[1]), _mm256_unpackhi_ps(quads[2], quads[3])];
                columns[4 * half] = _mm256_shuffle_ps::<0x44>(low[0], low[1]);
                columns[4 * half + 1] = _mm256_shuffle_ps::<0xee>(low[0], low[1]);
                columns[4 * half + 2] = _mm256_shuffle_ps::<0x44>(high[0], high[1]);
                columns[4 * half + 3] = _mm256_shuffle_ps::<0xee>(high[0], high[1]);
            }
            cast(columns)
        }
    );
}
