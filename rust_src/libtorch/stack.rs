//! The types that pass through torch's stack, where each value is one word. Each knows its name in a schema.
#![allow(unsafe_code)]

use std::ffi::c_void;

use super::shim::{Handle, check, returned, shim};
use super::tensor::{Owner, Tensor};
use crate::{Error, Result};

#[link(name = "stdc++")]
unsafe extern "C" {
    /// C++'s `operator delete`. torch 2.10 has no function of its own that frees an optional value.
    #[link_name = "_ZdlPv"]
    fn operator_delete(pointer: *mut c_void);
}

pub(super) trait Argument: Sized {
    fn schema() -> String;

    /// Takes over whatever `word` owns, also if it fails. `name` is the argument that errors blame.
    ///
    /// # Safety
    /// `word` must be what torch passes for this type's `schema`, and must not be used again.
    unsafe fn take(name: &'static str, word: u64) -> Result<Self>;

    /// [`Self::take`], for an optional value that is there.
    unsafe fn take_optional(name: &'static str, word: u64) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        unsafe { Self::take(name, word) }.map(Some)
    }
}

/// A size that a compiler may trace. A kernel sees a plain integer.
pub(super) struct SymInt(pub i64);

macro_rules! plain {
    ($($type:ty: $schema:literal, |$word:ident| $value:expr;)*) => {$(
        impl Argument for $type {
            fn schema() -> String {
                $schema.into()
            }

            unsafe fn take(_: &'static str, $word: u64) -> Result<Self> {
                Ok($value)
            }
        }
    )*};
}

plain! {
    bool: "bool", |word| word as u8 != 0;
    i64: "int", |word| word as i64;
    SymInt: "SymInt", |word| SymInt(word as i64);
    f64: "float", |word| f64::from_bits(word);
}

impl Argument for String {
    fn schema() -> String {
        "str".into()
    }

    unsafe fn take(_: &'static str, word: u64) -> Result<Self> {
        let (shim, string) = (shim(), word as Handle);
        // SAFETY: the word owns a string, whose bytes are copied before it is deleted.
        unsafe {
            let start = returned(|out| (shim.torch_string_c_str)(string, out))?;
            let len = returned(|out| (shim.torch_string_length)(string, out))?;
            let text = Self::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), len)).into_owned();
            check((shim.torch_delete_string)(string))?;
            Ok(text)
        }
    }
}

impl Argument for Tensor {
    fn schema() -> String {
        "Tensor".into()
    }

    unsafe fn take(name: &'static str, word: u64) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::take_optional(name, word) }?.ok_or_else(|| Error::input(name, "a tensor", "an undefined one"))
    }

    /// C++ callers often leave out a tensor by passing an undefined one.
    unsafe fn take_optional(name: &'static str, word: u64) -> Result<Option<Self>> {
        // SAFETY: the word owns a tensor.
        let owner = unsafe { Owner::new(word as Handle) };
        owner.is_defined()?.then(|| Self::new(name, owner)).transpose()
    }
}

impl<T: Argument> Argument for Option<T> {
    fn schema() -> String {
        T::schema() + "?"
    }

    unsafe fn take(name: &'static str, word: u64) -> Result<Self> {
        let boxed = word as *mut u64;
        if boxed.is_null() {
            return Ok(None);
        }
        // SAFETY: torch made it with `new`, and it holds the word of a `T`.
        unsafe {
            let inner = boxed.read();
            operator_delete(boxed.cast());
            T::take_optional(name, inner)
        }
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn schema() -> String {
        T::schema() + "[]"
    }

    unsafe fn take(name: &'static str, word: u64) -> Result<Self> {
        let (shim, list) = (shim(), word as Handle);
        // SAFETY: the word owns a list of the words of `T`s, which deleting the list leaves alone.
        unsafe {
            let len = returned(|out| (shim.torch_list_size)(list, out))?;
            let take = |index| T::take(name, returned(|out| (shim.torch_list_get_item)(list, index, out))?);
            // All are taken before an error returns, so that none leaks.
            let items: Vec<_> = (0..len).map(take).collect();
            check((shim.torch_delete_list)(list))?;
            items.into_iter().collect()
        }
    }
}

/// `N` numbers from `LEAST` to 2³¹ - 1, such as a height and a width. torch does not check the length of such a list.
pub(super) struct Sizes<const N: usize, const LEAST: i64 = 1>(pub [i64; N]);

impl<const N: usize, const LEAST: i64> Sizes<N, LEAST> {
    pub fn unsigned(&self) -> [usize; N] {
        self.0.map(|size| size as usize)
    }
}

impl<const N: usize, const LEAST: i64> Argument for Sizes<N, LEAST> {
    fn schema() -> String {
        format!("SymInt[{N}]")
    }

    unsafe fn take(name: &'static str, word: u64) -> Result<Self> {
        // SAFETY: a list of `SymInt`s comes as a list of integers.
        let sizes = unsafe { Vec::<i64>::take(name, word) }?;
        match sizes[..].try_into() {
            Ok(array) if sizes.iter().all(|size| (LEAST..=i32::MAX.into()).contains(size)) => Ok(Self(array)),
            _ => Err(Error::input(name, format!("{N} numbers from {LEAST} to 2^31 - 1"), format!("{sizes:?}"))),
        }
    }
}

/// What an operator returns.
pub(super) trait Results {
    const COUNT: usize;
    /// Whether a length depends on the data. Finding it means waiting for the GPU, which a CUDA graph cannot.
    const IS_SELECTION: bool = false;

    fn into_tensors(self) -> impl IntoIterator<Item = Tensor>;

    fn schema() -> String {
        if Self::COUNT == 1 { "Tensor".into() } else { format!("({})", vec!["Tensor"; Self::COUNT].join(", ")) }
    }
}

impl Results for Tensor {
    const COUNT: usize = 1;

    fn into_tensors(self) -> impl IntoIterator<Item = Tensor> {
        [self]
    }
}

impl<const N: usize> Results for [Tensor; N] {
    const COUNT: usize = N;

    fn into_tensors(self) -> impl IntoIterator<Item = Tensor> {
        self
    }
}

/// Results whose length depends on the data.
pub(super) struct Selection<R>(pub R);

impl<R: Results> Results for Selection<R> {
    const COUNT: usize = R::COUNT;
    const IS_SELECTION: bool = true;

    fn into_tensors(self) -> impl IntoIterator<Item = Tensor> {
        self.0.into_tensors()
    }
}
