//! The two types that arithmetic is done in. Narrower data is widened a tile at a time.

use fearless_simd::{Simd, SimdBase, SimdFloat, SimdFloatElement, f32x8, f64x8, i32x8};

use crate::dtype::Scalar;
use crate::vector::{F32Vector, F64Vector, Vector};

/// The vector of `F`s at the SIMD level `S`.
pub(crate) type V<F, S> = <F as Real>::Vector<S>;

/// `f32` or `f64`.
pub(crate) trait Real: crate::Element + SimdFloatElement {
    type Vector<S: Simd>: Vector<S, Self>;
    /// Eight lanes, for channels that come in small numbers.
    type Octet<S: Simd>: SimdFloat<S, Element = Self>;
    const ZERO: Self;
    const ONE: Self;
    const HALF: Self;
    const NAN: Self;
    const INFINITY: Self;
    const EPSILON: Self;
    const MIN_POSITIVE: Self;

    fn is_finite(self) -> bool;
    fn is_nan(self) -> bool;
    fn next_down(self) -> Self;
    fn exp(self) -> Self;
    /// A value whose bits hold `integer`, so that integers can be selected in the same lanes as reals.
    fn carrying(integer: i32) -> Self;
    fn carried(self) -> i32;
    /// Each lane must be within the range of an `i32`.
    fn truncate<S: Simd>(values: Self::Octet<S>) -> i32x8<S>;

    #[inline(always)]
    fn from_usize(value: usize) -> Self {
        Self::from_f64(value as i64 as f64)
    }

    /// The larger of the two, or `self` if either is NaN: one instruction, unlike `f32::max`.
    #[inline(always)]
    fn at_least(self, other: Self) -> Self {
        if self < other { other } else { self }
    }

    /// The smaller of the two, or `self` if either is NaN.
    #[inline(always)]
    fn at_most(self, other: Self) -> Self {
        if other < self { other } else { self }
    }

    /// The largest value not above `limit`, so that `x > result` exactly when `f64::from(x) > limit`.
    fn round_down(limit: f64) -> Self {
        let nearest = Self::from_f64(limit);
        if Scalar::to_f64(nearest) > limit { nearest.next_down() } else { nearest }
    }
}

macro_rules! real {
    ($type:ident, $vector:ident, $octet:ident, |$values:ident| $truncate:expr) => {
        impl Real for $type {
            type Vector<S: Simd> = $vector<S>;
            type Octet<S: Simd> = $octet<S>;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const HALF: Self = 0.5;
            const NAN: Self = $type::NAN;
            const INFINITY: Self = $type::INFINITY;
            const EPSILON: Self = $type::EPSILON;
            const MIN_POSITIVE: Self = $type::MIN_POSITIVE;

            #[inline(always)]
            fn is_finite(self) -> bool {
                $type::is_finite(self)
            }
            #[inline(always)]
            fn is_nan(self) -> bool {
                $type::is_nan(self)
            }
            #[inline(always)]
            fn exp(self) -> Self {
                $type::exp(self)
            }
            fn next_down(self) -> Self {
                $type::next_down(self)
            }
            #[inline(always)]
            fn carrying(integer: i32) -> Self {
                Self::from_bits((integer as u32).into())
            }
            #[inline(always)]
            fn carried(self) -> i32 {
                self.to_bits() as i32
            }
            #[inline(always)]
            fn truncate<S: Simd>($values: $octet<S>) -> i32x8<S> {
                $truncate
            }
        }
    };
}
real!(f32, F32Vector, f32x8, |values| values.to_int());
real!(f64, F64Vector, f64x8, |values| i32x8::from_fn(values.simd, |lane| values[lane] as i32));

/// Evaluates `$body` with `$F` naming `f64` if any of the dtypes is float64, and `f32` if none is.
macro_rules! with_real {
    ($dtypes:expr, $F:ident => $body:expr) => {
        if $dtypes.into_iter().any(|dtype| dtype == $crate::dtype::DType::F64) {
            type $F = f64;
            $body
        } else {
            type $F = f32;
            $body
        }
    };
}
pub(crate) use with_real;
