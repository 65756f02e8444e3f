//! The functions of torch's stable C interface, looked up by name so that nothing links to one release of torch.
//!
//! They are declared in `torch/csrc/stable/c/shim.h` and under `torch/csrc/inductor/aoti_torch/`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::binding::torch_pool::TorchPool;
use crate::dtype::DType;
use crate::{Error, Result};

/// Points to an object of torch: a tensor, a list, a string or a library.
pub(super) type Handle = *mut c_void;
/// 0 for success.
type Status = i32;
/// Takes the arguments from a stack, and puts the results there. The numbers are how many there are of each.
pub(super) type Kernel = unsafe extern "C-unwind" fn(*mut u64, u64, u64);
type Text = *const c_char;
type Sizes = *const i64;

/// Declares a struct of functions, and `find`, which looks each up by the name of its field.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident: fn($($argument:ty),*) $(-> $result:ty)?,)* }) => {
        $(#[$doc])*
        pub(super) struct $table {
            $(pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            fn find(library: &'static Library) -> Result<Self> {
                // SAFETY: the types are those of torch's headers, which no release may change.
                unsafe { Ok(Self { $($name: symbol(library, stringify!($name))?,)* }) }
            }
        }
    };
}

functions!(
    /// What torch has from 2.10 on.
    Core {
        aoti_torch_library_init_def: fn(Text, Text, u32, *mut Handle) -> Status,
        aoti_torch_library_init_fragment: fn(Text, Text, u32, *mut Handle) -> Status,
        aoti_torch_library_init_impl: fn(Text, Text, Text, u32, *mut Handle) -> Status,
        aoti_torch_delete_library_object: fn(Handle) -> Status,
        aoti_torch_library_def: fn(Handle, Text) -> Status,
        torch_library_impl: fn(Handle, Text, Kernel, u64) -> Status,
        aoti_torch_check: fn(bool, Text, Text, u32, Text),
        torch_list_size: fn(Handle, *mut usize) -> Status,
        torch_list_get_item: fn(Handle, usize, *mut u64) -> Status,
        torch_delete_list: fn(Handle) -> Status,
        torch_string_c_str: fn(Handle, *mut Text) -> Status,
        torch_string_length: fn(Handle, *mut usize) -> Status,
        torch_delete_string: fn(Handle) -> Status,
        aoti_torch_device_type_cpu: fn() -> i32,
        aoti_torch_device_type_cuda: fn() -> i32,
        aoti_torch_is_defined: fn(Handle, *mut bool) -> Status,
        aoti_torch_get_dtype: fn(Handle, *mut i32) -> Status,
        aoti_torch_get_device_type: fn(Handle, *mut i32) -> Status,
        aoti_torch_get_device_index: fn(Handle, *mut i32) -> Status,
        aoti_torch_get_dim: fn(Handle, *mut i64) -> Status,
        aoti_torch_get_sizes: fn(Handle, *mut Sizes) -> Status,
        aoti_torch_get_strides: fn(Handle, *mut Sizes) -> Status,
        aoti_torch_get_storage_offset: fn(Handle, *mut i64) -> Status,
        aoti_torch_get_storage_size: fn(Handle, *mut i64) -> Status,
        torch_get_const_data_ptr: fn(Handle, *mut *mut u8) -> Status,
        aoti_torch_empty_strided: fn(i64, Sizes, Sizes, i32, i32, i32, *mut Handle) -> Status,
        aoti_torch_create_tensor_from_blob: fn(*mut u8, i64, Sizes, Sizes, i64, i32, i32, i32, *mut Handle) -> Status,
        aoti_torch_clone: fn(Handle, *mut Handle) -> Status,
        aoti_torch_copy_: fn(Handle, Handle, i32) -> Status,
        aoti_torch_delete_tensor_object: fn(Handle) -> Status,
    }
);

functions!(
    /// From 2.12 on.
    Tagging {
        torch_library_def_with_tags: fn(Handle, Text, *const i32, i32) -> Status,
        torch_tag_pt2_compliant_tag: fn() -> i32,
        torch_tag_needs_exact_strides: fn() -> i32,
        torch_tag_cudagraph_unsafe: fn() -> i32,
    }
);

functions!(
    /// From 2.13 on. Before that, torch writes the cause of a failure to its log.
    Causes {
        torch_exception_get_what_without_backtrace: fn() -> Text,
    }
);

functions!(
    /// What only a build of torch for CUDA has.
    Cuda {
        aoti_torch_get_current_cuda_stream: fn(i32, *mut usize) -> Status,
        aoti_torch_cuda_baddbmm_out: fn(Handle, Handle, Handle, Handle, f64, f64) -> Status,
    }
);

pub(super) struct Shim {
    core: Core,
    pub tagging: Option<Tagging>,
    causes: Option<Causes>,
    pub pool: TorchPool,
    /// torch's code for each.
    dtypes: Vec<(i32, DType)>,
}

static SHIM: OnceLock<Shim> = OnceLock::new();

impl Shim {
    pub fn load() -> Result<&'static Self> {
        use DType::*;
        let library = open("libtorch_cpu.so")?;
        let core = Core::find(library)?;
        // SAFETY: the types are those of torch's headers, and the library stays loaded.
        let pool = unsafe {
            TorchPool::new(symbol(library, "torch_parallel_for")?, symbol(library, "torch_get_num_threads")?)
        };
        let mut dtypes = Vec::new();
        for dtype in [F32, F16, BF16, F64, I64, I32, I16, I8, U64, U32, U16, U8, Bool] {
            // SAFETY: as above.
            let code: extern "C" fn() -> i32 =
                unsafe { symbol(library, &format!("aoti_torch_dtype_{}", dtype.name())) }?;
            dtypes.push((code(), dtype));
        }
        let (tagging, causes) = (Tagging::find(library).ok(), Causes::find(library).ok());
        Ok(SHIM.get_or_init(|| Self { core, tagging, causes, pool, dtypes }))
    }

    pub fn dtype(&self, code: i32) -> Option<DType> {
        self.dtypes.iter().find(|entry| entry.0 == code).map(|entry| entry.1)
    }

    pub fn code(&self, dtype: DType) -> i32 {
        self.dtypes.iter().find(|entry| entry.1 == dtype).expect("every dtype is listed").0
    }
}

impl std::ops::Deref for Shim {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}

pub(super) fn shim() -> &'static Shim {
    SHIM.get().expect("it is loaded before any kernel is registered")
}

/// Asked for only once a tensor is on a GPU, so torch has loaded this library already.
pub(super) fn cuda() -> Result<&'static Cuda> {
    static CUDA: OnceLock<Result<Cuda>> = OnceLock::new();
    CUDA.get_or_init(|| Cuda::find(open("libtorch_cuda.so")?)).as_ref().map_err(Error::clone)
}

/// Finds the copy that the process has, if any, and runs its initialisers if their turn has not yet come.
fn open(name: &str) -> Result<&'static Library> {
    // SAFETY: these are torch's own libraries, and are never unloaded.
    let library = unsafe { Library::new(name) };
    let library = library.map_err(|_| Error::device(format!("{name} is not loaded, and cannot be found")))?;
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
/// `Function` must be the type of that function.
unsafe fn symbol<Function: Copy>(library: &'static Library, name: &str) -> Result<Function> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<Function>(name) };
    Ok(*found.map_err(|_| Error::device(format!("torch 2.10 or later is needed, and this one lacks {name}")))?)
}

pub(super) fn check(status: Status) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let Some(causes) = &shim().causes else { return Err(Error::device("a call of torch failed: see its log")) };
    // SAFETY: torch keeps this string until the next failure on this thread.
    let cause = unsafe { CStr::from_ptr((causes.torch_exception_get_what_without_backtrace)()) };
    Err(Error::device(cause.to_string_lossy()))
}

/// What `call` writes through its last argument.
pub(super) fn returned<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    check(call(&raw mut value))?;
    Ok(value)
}
