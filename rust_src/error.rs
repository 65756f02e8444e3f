//! The one error type.

use std::fmt::Display;

/// Why an operator did not run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is not acceptable. No output has been written.
    #[error("{argument}: expected {expected}, got {got}")]
    #[non_exhaustive]
    Input {
        /// The name of the argument.
        argument: &'static str,
        /// What would have been acceptable.
        expected: String,
        /// What came instead.
        got: String,
    },
    /// Working memory, or that of a result, could not be allocated.
    #[error("cannot allocate {bytes} bytes of working memory")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request, saturated at `usize::MAX`.
        bytes: usize,
    },
    /// A GPU cannot be used, or has failed.
    #[error("{message}")]
    #[non_exhaustive]
    Device {
        /// What went wrong.
        message: String,
    },
}

/// The result of every fallible function in this crate.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cfg(feature = "cuda")]
    pub(crate) fn device(message: impl Display) -> Self {
        Self::Device { message: message.to_string() }
    }

    #[cold]
    pub(crate) fn input(argument: &'static str, expected: impl Display, got: impl Display) -> Self {
        Self::Input { argument, expected: expected.to_string(), got: got.to_string() }
    }
}

/// Refuses a setting that is NaN.
#[inline]
pub(crate) fn expect_number(argument: &'static str, value: f64) -> Result<()> {
    if value.is_nan() { Err(Error::input(argument, "a number", value)) } else { Ok(()) }
}

/// The one of `choices` that has this name.
pub(crate) fn choose<T>(
    argument: &'static str,
    name: &str,
    choices: impl IntoIterator<Item = (&'static str, T)> + Clone,
) -> Result<T> {
    choices.clone().into_iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.into_iter().map(|choice| choice.0).collect();
        Error::input(argument, format!("one of {names:?}"), format!("{name:?}"))
    })
}
