//! Which values put a pixel inside its mask.

use half::{bf16, f16};

use crate::cpu::copy::RowMajor;
use crate::cpu::simd::dispatch;
use crate::dtype::DType;
use crate::error::expect_number;
use crate::real::Real;
use crate::{Error, Result, View};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Inside {
    /// Any but 0. Floats must be whole and not negative, or they are probabilities or logits.
    #[default]
    Whole,
    /// Any but 0, as in torchvision.
    Nonzero,
    /// Those above a threshold. For floats, it is rounded to their dtype. Bools are read as they are.
    Above(f64),
}

/// An [`Inside`] as a test of an element's bits, so that kernels need only know how wide those are.
#[derive(Clone, Copy)]
pub(super) enum Test {
    /// Whether any of these bits is set.
    AnyOf(u64),
    /// Whether the bits, as an unsigned integer, are in either of two runs. Each is its first number and its length.
    Within([[u64; 2]; 2]),
}

impl Inside {
    pub(super) fn test(self, dtype: DType) -> Result<Test> {
        let sign = 1u64 << (8 * dtype.size() - 1);
        let Self::Above(threshold) = self else {
            // -0 is 0.
            return Ok(Test::AnyOf(if dtype.is_float() { sign - 1 } else { sign | (sign - 1) }));
        };
        expect_number("threshold", threshold)?;
        if dtype == DType::Bool {
            return Self::Whole.test(dtype);
        }
        let bits = |value: f64| match dtype {
            DType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        if dtype.is_float() {
            // Floats of one sign are ordered as the bits of their magnitudes are, up to infinity. NaN comes after that.
            let (magnitude, infinity) = (bits(threshold.abs()), bits(f64::INFINITY));
            return Ok(Test::Within(match threshold < 0.0 && magnitude > 0 {
                true => [[0, infinity + 1], [sign, magnitude]],
                false => [[magnitude + 1, infinity - magnitude], [0, 0]],
            }));
        }
        let (sign, least) = (i128::from(sign), (threshold.floor() as i128).saturating_add(1));
        let is_signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
        // A run for each half of the dtype's values, because the length of one for all would not fit.
        let halves = if is_signed { [-sign, 0] } else { [0, sign] };
        Ok(Test::Within(halves.map(|start| {
            let first = least.clamp(start, start + sign);
            [first as u64, (start + sign - first) as u64]
        })))
    }
}

/// The error for floats that need a threshold.
pub(crate) fn not_whole(argument: &'static str, got: impl std::fmt::Display) -> Error {
    Error::input(argument, "whole numbers of 0 or more, or a `threshold` for probabilities and logits", got)
}

/// The first value of an `[H, W]` mask that is negative or not whole. All but zeros lie within its `bounds`.
pub(super) fn find_not_whole<F: Real>(mask: View, bounds: [u32; 4]) -> Result<Option<f32>> {
    /// So many stay in the cache from their copy to their check.
    const BAND_PIXELS: usize = 1 << 13;
    let [x1, y1, x2, y2] = bounds.map(|edge| edge as usize);
    let rows = BAND_PIXELS.div_ceil((x2 - x1).max(1));
    let is_whole = |value: F| (value >= F::ZERO) & (value.to_f64() - value.to_f64().floor() == 0.0);
    for top in (y1..y2).step_by(rows) {
        let values = RowMajor::<F>::of(mask.narrow(0, top..y2.min(top + rows)).narrow(1, x1..x2))?;
        let mut are_whole = true;
        dispatch!(_simd => for &value in &*values {
            are_whole &= is_whole(value);
        });
        if !are_whole {
            return Ok(values.iter().copied().find(|&value| !is_whole(value)).map(|value| value.to_f64() as f32));
        }
    }
    Ok(None)
}
