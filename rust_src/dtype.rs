//! Element types.

use half::{bf16, f16};

/// A type that an operator can read and write: a float of 16, 32 or 64 bits, or an integer.
pub trait Element: Scalar {}

/// The crate's side of [`Element`]. It cannot be named outside, which seals that trait.
pub trait Scalar: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
    fn to_f64(self) -> f64;
    fn from_f64(value: f64) -> Self;
}

/// A type that an operator can read: any [`Element`], or `bool`.
///
/// A [`ViewMut`](crate::ViewMut) cannot hold `bool`s, because an operator might write a byte that is not one.
pub trait Readable: Typed {}

/// The crate's side of [`Readable`], which it seals.
pub trait Typed {
    const READ_AS: DType;
}

impl<T: Element> Readable for T {}
impl<T: Element> Typed for T {
    const READ_AS: DType = T::DTYPE;
}

impl Readable for bool {}
impl Typed for bool {
    const READ_AS: DType = DType::Bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    /// Read as a [`Truth`], so that a byte other than 0 or 1 is harmless.
    Bool,
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*; |$value:ident| $widen:expr, $narrow:expr) => {$(
        impl Element for $type {}
        impl Scalar for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn to_f64(self) -> f64 {
                let $value = self;
                $widen
            }
            #[inline(always)]
            fn from_f64($value: f64) -> Self {
                $narrow
            }
        }
    )*};
}

elements!(f16 => F16, bf16 => BF16; |value| f64::from(value.to_f32_const()), Self::from_f32_const(value as f32));
elements!(
    f32 => F32, f64 => F64, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64;
    |value| value as f64, value as Self
);

/// A stored `bool`. Any byte but 0 is true: PIL, for one, writes 255.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Truth(u8);

impl Scalar for Truth {
    const DTYPE: DType = DType::Bool;
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.0.min(1).into()
    }
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        Self((value != 0.0).into())
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dtype::with_element!(@arms $dtype, $T, $body,
            F16 half::f16, BF16 half::bf16, F32 f32, F64 f64,
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, Bool u8)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),* $(; _ $other:ty)?) => {
        match $dtype {
            $($crate::dtype::DType::$variant => {
                type $T = $type;
                $body
            })*
            $(_ => {
                type $T = $other;
                $body
            })?
        }
    };
}
pub(crate) use with_element;

impl DType {
    #[inline]
    pub fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The dtype of a result that is computed from these elements, which may be integers.
    pub fn or_float32(self) -> Self {
        if self.is_float() { self } else { Self::F32 }
    }

    /// Whether these are integers of which float32 cannot hold all.
    pub fn is_wide_integer(self) -> bool {
        matches!(self, Self::I32 | Self::I64 | Self::U32 | Self::U64)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::Bool => "bool",
        }
    }
}
