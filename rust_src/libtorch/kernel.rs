//! Turns a Rust function into a schema and a kernel that torch can call.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::shim::{Kernel, shim};
use super::stack::Results;
use crate::Result;
use crate::cpu::executor;

pub(super) struct Operator {
    pub name: &'static str,
    pub schema: String,
    pub is_selection: bool,
    pub kernel: Kernel,
}

/// Defines these functions, and `operators`, which lists them for torch. `#[default(..)]` gives an argument's default.
///
/// The schema comes from the same names and types by which the kernel reads the stack, so the two cannot disagree.
macro_rules! operators {
    ($(
        fn $name:ident($($(#[default($default:literal)])? $argument:ident: $type:ty),* $(,)?) -> Result<$results:ty>
        $body:block
    )*) => {
        $(
            #[allow(clippy::too_many_arguments, reason = "they are those of the schema")]
            fn $name($($argument: $type),*) -> Result<$results> $body
        )*

        #[allow(unsafe_code)]
        pub(super) fn operators() -> Vec<$crate::libtorch::kernel::Operator> {
            use $crate::libtorch::kernel::{Operator, run};
            use $crate::libtorch::stack::{Argument, Results};

            vec![$({
                unsafe extern "C-unwind" fn kernel(stack: *mut u64, _arguments: u64, _results: u64) {
                    // SAFETY: torch passes a word for each argument of the schema below, and room for its results.
                    unsafe {
                        run(stack, || {
                            let mut words = (0..).map(|nth| stack.add(nth).read());
                            // All are taken before an error returns, so that none leaks.
                            $(
                                let word = words.next().expect("it has no end");
                                let $argument = <$type as Argument>::take(stringify!($argument), word);
                            )*
                            $name($($argument?),*)
                        })
                    }
                }
                let arguments = [$(
                    <$type as Argument>::schema() + concat!(" ", stringify!($argument) $(, "=", $default)?)
                ),*];
                let (name, results) = (stringify!($name), <$results as Results>::schema());
                let schema = format!("{name}({}) -> {results}", arguments.join(", "));
                Operator { name, schema, is_selection: <$results>::IS_SELECTION, kernel }
            }),*]
        }
    };
}
pub(super) use operators;

/// Runs `operator` on torch's threads, and puts its results on `stack`. An error becomes a `c10::Error`.
///
/// # Safety
/// `stack` must have room for the results, and the caller must let a C++ exception pass.
pub(super) unsafe fn run<R: Results>(stack: *mut u64, operator: impl FnOnce() -> Result<R>) {
    match without_panic(|| executor::with_host_pool(Some(&shim().pool), operator)) {
        Ok(results) => {
            for (nth, tensor) in results.into_tensors().into_iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { stack.add(nth).write(tensor.into_handle() as u64) };
            }
        }
        Err(message) => {
            let message = CString::new(message.replace('\0', " ")).expect("it has no NUL");
            // SAFETY: torch copies the message. It throws outside `catch_unwind`, which must see no C++ exception.
            unsafe { (shim().aoti_torch_check)(false, c"boxwood".as_ptr(), super::ORIGIN, 0, message.as_ptr()) };
            unreachable!("a failed check throws");
        }
    }
}

/// The result of `work`, or the message of its error or its panic.
pub(super) fn without_panic<R>(work: impl FnOnce() -> Result<R>) -> std::result::Result<R, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(format!("a bug in boxwood: {}", text.unwrap_or("it panicked")))
        }
    }
}
