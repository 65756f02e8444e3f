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
    /// Working memory could not be allocated.
    #[error("cannot allocate {bytes} bytes of working memory")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request, saturated at `usize::MAX`.
        bytes: usize,
    },
}

/// The result of every fallible function in this crate.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub(crate) fn input(argument: &'static str, expected: impl Display, got: impl Display) -> Self {
        Self::Input { argument, expected: expected.to_string(), got: got.to_string() }
    }
}
