//! A vector of sixteen reals at every SIMD level.
//!
//! It is one AVX-512 register, two AVX2 registers or four NEON registers of `f32`. With the width fixed, every level
//! walks the same code paths over the same memory layouts, so a test at one level speaks for the logic of all.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, mask32x16, mask64x8};

pub(crate) const LANES: usize = 16;

/// A vector's worth of memory.
pub(crate) type Lanes<F> = [F; LANES];

pub(crate) trait Vector<S: Simd, F>:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Mask: Mask;
    fn splat(simd: S, value: F) -> Self;
    fn load(simd: S, from: &Lanes<F>) -> Self;
    fn store(self, to: &mut Lanes<F>);
    /// `self * factor + addend`, fused where the CPU can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Unspecified where either is NaN, but for x86, which gives `other` there and where they are equal.
    fn max(self, other: Self) -> Self;
    /// Unspecified where either is NaN.
    fn min(self, other: Self) -> Self;
    /// The maximum of the lanes. Unspecified if any is NaN.
    fn largest(self) -> F;
    fn gt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;
}

pub(crate) trait Mask: Copy + BitAnd<Output = Self> + BitOr<Output = Self> {
    /// One bit for each lane, the first lane lowest.
    fn bits(self) -> u16;

    #[inline(always)]
    fn any(self) -> bool {
        self.bits() != 0
    }

    /// The lanes that are true, in order.
    #[inline(always)]
    fn lanes(self) -> SetBits {
        SetBits(self.bits().into())
    }
}

pub(crate) struct SetBits(pub u64);

impl Iterator for SetBits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lowest = std::num::NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(lowest as usize)
    }
}

/// Defines a vector and its mask as arrays of the library's types, with `$part` running over their indices.
macro_rules! vector {
    ($vector:ident, $mask:ident, $real:ty, $raw:ident, $raw_mask:ident, $count:literal, [$($part:literal),*]) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $vector<S: Simd>([$raw<S>; $count]);
        #[derive(Clone, Copy)]
        pub(crate) struct $mask<S: Simd>([$raw_mask<S>; $count]);

        vector!(@operator $vector, Add, add, [$($part),*]);
        vector!(@operator $vector, Sub, sub, [$($part),*]);
        vector!(@operator $vector, Mul, mul, [$($part),*]);
        vector!(@operator $vector, Div, div, [$($part),*]);
        vector!(@operator $mask, BitAnd, bitand, [$($part),*]);
        vector!(@operator $mask, BitOr, bitor, [$($part),*]);

        impl<S: Simd> Mask for $mask<S> {
            #[inline(always)]
            fn bits(self) -> u16 {
                0 $(| (self.0[$part].to_bitmask() as u16) << ($part * LANES / $count))*
            }
        }

        impl<S: Simd> Vector<S, $real> for $vector<S> {
            type Mask = $mask<S>;

            #[inline(always)]
            fn splat(simd: S, value: $real) -> Self {
                Self([$raw::splat(simd, value); $count])
            }
            #[inline(always)]
            fn load(simd: S, from: &Lanes<$real>) -> Self {
                Self([$($raw::from_slice(simd, &from[$part * LANES / $count..][..LANES / $count])),*])
            }
            #[inline(always)]
            fn store(self, to: &mut Lanes<$real>) {
                $(self.0[$part].store_slice(&mut to[$part * LANES / $count..][..LANES / $count]);)*
            }
            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self([$(self.0[$part].mul_add(factor.0[$part], addend.0[$part])),*])
            }
            #[inline(always)]
            fn max(self, other: Self) -> Self {
                Self([$(self.0[$part].max(other.0[$part])),*])
            }
            #[inline(always)]
            fn min(self, other: Self) -> Self {
                Self([$(self.0[$part].min(other.0[$part])),*])
            }
            #[inline(always)]
            fn largest(self) -> $real {
                self.0[0].max(self.0[$count - 1]).reduce_max()
            }
            #[inline(always)]
            fn gt(self, other: Self) -> Self::Mask {
                $mask([$(self.0[$part].simd_gt(other.0[$part])),*])
            }
            #[inline(always)]
            fn le(self, other: Self) -> Self::Mask {
                $mask([$(self.0[$part].simd_le(other.0[$part])),*])
            }
            #[inline(always)]
            fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
                Self([$(mask.0[$part].select(if_true.0[$part], if_false.0[$part])),*])
            }
        }
    };
    (@operator $type:ident, $trait:ident, $method:ident, [$($part:literal),*]) => {
        impl<S: Simd> $trait for $type<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self([$(self.0[$part].$method(other.0[$part])),*])
            }
        }
    };
}
vector!(F32Vector, F32Mask, f32, f32x16, mask32x16, 1, [0]);
vector!(F64Vector, F64Mask, f64, f64x8, mask64x8, 2, [0, 1]);
