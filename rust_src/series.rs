//! Elementary functions as series, without branches or fused products. Unlike the library's they vectorise, and
//! `cuda/series.cuh` gets the same bits.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, SQRT_2};
use std::hint::select_unpredictable as pick;

use crate::dtype::DType;
use crate::real::Real;

/// `exp(-value)` and `1 - exp(-value)`, each nearly as exact as float64, for a value within 708 of 0.
#[inline(always)]
pub(crate) fn decay(value: f64) -> [f64; 2] {
    // Adding this rounds to a whole number, which is then the low bits of the sum.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let halvings = value * LOG2_E + ROUNDER;
    let (scale, rest) = (1023u64.wrapping_sub(halvings.to_bits()) << 52, (halvings - ROUNDER) * LN_2 - value);
    let (scale, mut series) = (f64::from_bits(scale), 1.0);
    for term in (2..13).rev() {
        series = 1.0 + series * (rest * (1.0 / f64::from(term)));
    }
    let change = scale * (series * rest);
    [scale + change, (1.0 - scale) - change]
}

/// It is 0 or infinite a little before float64 runs out.
#[inline(always)]
pub(crate) fn exponential(value: f64) -> f64 {
    pick(value < -708.0, 0.0, pick(value > 708.0, f64::INFINITY, decay(-value)[0]))
}

/// The natural one. A subnormal value counts as 0.
#[inline(always)]
pub(crate) fn logarithm(value: f64) -> f64 {
    const WHOLE: f64 = (1u64 << 52) as f64;
    // The power of two that leaves a factor between the square roots of a half and of two.
    let exponent = value.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let factor = f64::from_bits(value.to_bits().wrapping_sub(exponent << 52).wrapping_add(1f64.to_bits()));
    let (tangent, mut series) = ((factor - 1.0) / (factor + 1.0), 0.0);
    for term in (0..10).rev() {
        series = 2.0 / f64::from(2 * term + 1) + series * (tangent * tangent);
    }
    let result = (f64::from_bits(WHOLE.to_bits() | exponent) - (WHOLE + 1023.0)) * LN_2 + series * tangent;
    let beyond = pick(value < 0.0, f64::NAN, pick(value < 1.0, f64::NEG_INFINITY, value));
    pick((f64::MIN_POSITIVE..f64::INFINITY).contains(&value), result, beyond)
}

/// `atan(width / height)`, or 0 for a point.
#[inline(always)]
pub(crate) fn diagonal_angle<F: Real>(width: F, height: F) -> F {
    let (across, down) = (width.at_least(F::ZERO - width), height.at_least(F::ZERO - height));
    let (short, long) = (across.at_most(down), across.at_least(down));
    // Measured from an axis or from the diagonal, it is within a sixteenth of a turn, where a Taylor series is short.
    let is_diagonal = short > long * F::from_f64(SQRT_2 - 1.0);
    let tangent = pick(is_diagonal, short - long, short) / pick(is_diagonal, short + long, long);
    let mut series = F::ZERO;
    for term in (0..if F::DTYPE == DType::F64 { 20 } else { 9 }).rev() {
        series = F::from_f64(1.0 / f64::from(2 * term + 1)) - series * (tangent * tangent);
    }
    let least = series * tangent + pick(is_diagonal, F::from_f64(FRAC_PI_4), F::ZERO);
    let angle = pick(across > down, F::from_f64(FRAC_PI_2) - least, least);
    pick(long > F::ZERO, pick((width < F::ZERO) == (height < F::ZERO), angle, F::ZERO - angle), F::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decay_is_nearly_as_exact_as_the_library_functions() {
        for value in (0..8000).map(|step| f64::from(step) * 0.01).chain([1e-300, 1e-9]) {
            let [near, far] = decay(value);
            assert!((near - (-value).exp()).abs() <= 2e-14 * near, "{value}");
            assert!((far + (-value).exp_m1()).abs() <= 2e-15 * far, "{value}");
        }
    }

    #[test]
    fn exponential_and_logarithm_are_nearly_as_exact_as_the_library_functions() {
        for power in (-7000..7000).map(|step| f64::from(step) * 0.1003) {
            let value = power.exp();
            assert!((exponential(power) - value).abs() <= 2e-13 * value, "{power}");
            assert!((logarithm(value) - value.ln()).abs() <= 1e-15 * power.abs(), "{power}");
        }
        assert_eq!([0.0, -0.0, 1.0].map(logarithm), [f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0]);
        assert_eq!([f64::NEG_INFINITY, 0.0].map(exponential), [0.0, 1.0]);
        assert!([logarithm(f64::INFINITY), exponential(f64::INFINITY)].iter().all(|&value| value == f64::INFINITY));
        assert!([logarithm(-1.0), logarithm(f64::NAN), exponential(f64::NAN)].iter().all(|value| value.is_nan()));
    }
}
