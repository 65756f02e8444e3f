//! Runs any declared operator for torch's dispatcher.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::owner::Device;
use super::shim::{Kernel, shim};
use super::stack::Reader;
use super::tensor::Tensor;
use crate::cpu::executor;
use crate::declaration::{Arguments, Operator, Prepare};
use crate::ops::OPERATORS;
use crate::{Result, memory};

/// The operators that the library registers. Gradients need the Python package.
pub(super) fn forward_operators() -> impl Iterator<Item = &'static Operator> {
    OPERATORS.iter().filter(|operator| !operator.schema.name.ends_with("_backward"))
}

/// torch tells a kernel nothing of its operator, so each place among the forward operators has a function of its own.
pub(super) fn of_operator(place: usize) -> Kernel {
    const fn eight<const ROW: usize>() -> [Kernel; 8] {
        [
            run::<ROW, 0>,
            run::<ROW, 1>,
            run::<ROW, 2>,
            run::<ROW, 3>,
            run::<ROW, 4>,
            run::<ROW, 5>,
            run::<ROW, 6>,
            run::<ROW, 7>,
        ]
    }
    [eight::<0>(), eight::<1>(), eight::<2>(), eight::<3>(), eight::<4>(), eight::<5>()][place / 8][place % 8]
}

/// Runs the operator at place `8 * ROW + COLUMN` on torch's threads. An error becomes a `c10::Error`.
///
/// # Safety
/// `stack` must hold the arguments of its schema and have room for its results. The caller must let C++ exceptions pass.
unsafe extern "C-unwind" fn run<const ROW: usize, const COLUMN: usize>(
    stack: *mut u64,
    _arguments: u64,
    _results: u64,
) {
    let operator = forward_operators().nth(8 * ROW + COLUMN).expect("only the kernels of operators are registered");
    // SAFETY: the caller's promise.
    let outcome = without_panic(|| executor::with_host_pool(Some(&shim().pool), || unsafe { call(operator, stack) }));
    if let Err(message) = outcome {
        let message = CString::new(message.replace('\0', " ")).expect("it has no NUL");
        // SAFETY: torch copies the message. It throws outside `catch_unwind`, which must see no C++ exception.
        unsafe { (shim().aoti_torch_check)(false, c"boxwood".as_ptr(), super::ORIGIN, 0, message.as_ptr()) };
        unreachable!("a failed check throws");
    }
}

/// # Safety
/// As for [`run`].
unsafe fn call(operator: &Operator, stack: *mut u64) -> Result<()> {
    let (schema, mut reader) = (&operator.schema, Reader { device: None, has_cuda_kernel: operator.has_cuda_kernel });
    let parameters = schema.parameters[..schema.registered].iter().enumerate();
    // SAFETY: the caller's promise. All are taken before an error returns, so that none leaks.
    let values: Vec<_> = parameters.map(|(nth, each)| unsafe { reader.take(each, stack.add(nth).read()) }).collect();
    let values = memory::try_collect(values.into_iter())?;
    let arguments = Arguments { schema, values: &values };
    let job = match operator.prepare {
        Prepare::FixedShape(prepare) => prepare(arguments)?,
        Prepare::Selection(prepare) => prepare(arguments)?(&mut || true)?,
    };
    let device = reader.device.expect("every operator refuses a call with no tensor");
    let working_device = if operator.has_cuda_kernel { device } else { Device::Cpu };
    let mut results = memory::try_collect(job.outputs.iter().map(|output| Tensor::of_output(output, working_device)))?;
    (job.fill)(memory::try_collect(results.iter_mut().map(Tensor::view_mut))?, false)?;
    let results = memory::try_collect(results.into_iter().map(|result| result.to(device)))?;
    // A mistake in a declaration must not write past the stack.
    assert!(schema.returns != "Tensor[]" && results.len() == schema.returns.matches("Tensor").count());
    for (nth, result) in results.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { stack.add(nth).write(result.owner.into_handle() as u64) };
    }
    Ok(())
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
