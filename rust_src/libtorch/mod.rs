//! The library for libtorch. When it is loaded, it registers the forward operators of `torch.ops.boxwood`.
#![allow(unsafe_code)]

mod cuda;
mod kernel;
mod owner;
mod shim;
mod stack;
mod tensor;

use std::ffi::{CStr, CString, c_char};
use std::io::Write;

use crate::Result;
use crate::declaration::{Operator, Prepare};
use shim::{Handle, Shim, returned};

const NAMESPACE: *const c_char = c"boxwood".as_ptr();
/// torch's messages say that the operators come from here.
const ORIGIN: *const c_char = c"libboxwood".as_ptr();
/// Values on the stack have the form that they had in this release of torch, 2.10, whichever is running.
const STACK_VERSION: u64 = 2 << 56 | 10 << 48;

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn on_load() {
        // Asking now records this process as the one that owns the thread pools.
        crate::cpu::executor::is_forked();
        // There is no caller to throw to: an exception would end the process.
        if let Err(message) = kernel::without_panic(register) {
            let _ = writeln!(std::io::stderr(), "boxwood cannot register its operators: {message}");
        }
    }
}

fn register() -> Result<()> {
    let shim = Shim::load()?;
    if python_has_registered(shim)? {
        return Ok(());
    }
    // Deleting one of torch's libraries would undo what it registered, so these three are never deleted.
    // A fragment leaves the namespace for the Python package to claim, should that be imported later.
    // SAFETY: torch keeps the strings, which are static.
    let definitions = returned(|out| unsafe { (shim.aoti_torch_library_init_fragment)(NAMESPACE, ORIGIN, 0, out) })?;
    for operator in kernel::forward_operators() {
        define(shim, definitions, operator)?;
    }
    for key in [c"CPU", c"CUDA"] {
        implement(shim, key)?;
    }
    Ok(())
}

/// Only one library may claim a namespace, and the Python package claims ours.
fn python_has_registered(shim: &Shim) -> Result<bool> {
    // SAFETY: the strings are static.
    let Ok(claim) = returned(|out| unsafe { (shim.aoti_torch_library_init_def)(NAMESPACE, ORIGIN, 0, out) }) else {
        return Ok(true);
    };
    // SAFETY: it has just been made, and is not used again.
    shim::check(unsafe { (shim.aoti_torch_delete_library_object)(claim) })?;
    Ok(false)
}

fn define(shim: &Shim, library: Handle, operator: &Operator) -> Result<()> {
    let schema = CString::new(operator.schema.text).expect("a schema is plain text");
    let Some(tagging) = &shim.tagging else {
        // SAFETY: the library is alive, and torch copies the schema.
        return shim::check(unsafe { (shim.aoti_torch_library_def)(library, schema.as_ptr()) });
    };
    // SAFETY: as above, and torch copies the tags too.
    shim::check(unsafe {
        // Those of the Python package, which cannot add them to a definition that it finds.
        let mut tags = vec![(tagging.torch_tag_pt2_compliant_tag)(), (tagging.torch_tag_needs_exact_strides)()];
        // Finding a length means waiting for the GPU, which a CUDA graph cannot.
        if matches!(operator.prepare, Prepare::Selection(_)) {
            tags.push((tagging.torch_tag_cudagraph_unsafe)());
        }
        (tagging.torch_library_def_with_tags)(library, schema.as_ptr(), tags.as_ptr(), tags.len() as i32)
    })
}

fn implement(shim: &Shim, key: &'static CStr) -> Result<()> {
    // SAFETY: the strings are static.
    let library =
        returned(|out| unsafe { (shim.aoti_torch_library_init_impl)(NAMESPACE, key.as_ptr(), ORIGIN, 0, out) })?;
    for (place, operator) in kernel::forward_operators().enumerate() {
        let (name, kernel) =
            (CString::new(operator.schema.name).expect("it is plain text"), kernel::of_operator(place));
        // SAFETY: the operator has just been defined with the schema that its kernel reads the stack by.
        shim::check(unsafe { (shim.torch_library_impl)(library, name.as_ptr(), kernel, STACK_VERSION) })?;
    }
    Ok(())
}
