//! The two forms that the factors of a product can take.

#[cfg(target_arch = "x86_64")]
use super::bfloat16::Bfloat16;
use crate::dtype::DType;
use crate::real::Real;

/// Callers make a factor in floats, and have it prepared in place. It keeps its strides, and may get fewer steps.
#[derive(Clone, Copy)]
pub(crate) enum Precision {
    Full,
    /// The place of each `f32` holds two neighbouring steps, rounded to bfloat16. The sums stay `f32`.
    #[cfg(target_arch = "x86_64")]
    Bfloat16(Bfloat16),
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
impl Precision {
    /// The fastest that this CPU has for sums of `F`, with factors that come from tensors of `dtypes`.
    pub fn fastest<F: Real>(dtypes: &[DType]) -> Self {
        match F::DTYPE {
            #[cfg(target_arch = "x86_64")]
            DType::F32 if dtypes.iter().all(|&dtype| dtype == DType::BF16) => {
                Bfloat16::get().map_or(Self::Full, Self::Bfloat16)
            }
            _ => Self::Full,
        }
    }

    pub fn is_full(self) -> bool {
        matches!(self, Self::Full)
    }

    /// How many of a factor's `steps` are left once it is prepared.
    pub fn steps(self, steps: usize) -> usize {
        if self.is_full() { steps } else { steps.div_ceil(2) }
    }

    /// For a factor with `rows` that are `pitch` apart, in each of which the `steps` are adjacent.
    pub fn prepare_rows<F: Real>(self, data: &mut [F], [rows, steps]: [usize; 2], pitch: usize) {
        #[cfg(target_arch = "x86_64")]
        if let Self::Bfloat16(cpu) = self {
            cpu.pair_within_rows(bytemuck::cast_slice_mut(data), [rows, steps], pitch);
        }
    }

    /// For a factor with `steps` that are `pitch` apart, each of `len` adjacent numbers and room to fill its last vector.
    pub fn prepare_steps<F: Real>(self, data: &mut [F], [steps, len]: [usize; 2], pitch: usize) {
        #[cfg(target_arch = "x86_64")]
        if let Self::Bfloat16(cpu) = self {
            cpu.pair_rows(bytemuck::cast_slice_mut(data), [steps, len], pitch);
        }
    }
}
