//! The driver's functions.
//!
//! They are loaded here and not by cudarc, which tries `libcuda.so` first and cannot be told otherwise.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt::Display;
use std::sync::OnceLock;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{CUcontext, CUdevice_attribute, CUfunction, CUjit_option, CUmodule, CUstream};

use crate::{Error, Result};

/// The first of these NVIDIA libraries that the system can load. A name without a version goes last, because a toolkit
/// has a stub of that name, which is only for linking.
pub(super) fn open_library(names: &[&str]) -> Option<libloading::Library> {
    // SAFETY: this runs the library's initialisers, as any use of it must.
    names.iter().find_map(|&name| unsafe { libloading::Library::new(name) }.ok())
}

/// A `CUresult`. It is no enum, because a later driver has more of them.
#[must_use]
#[repr(transparent)]
pub(super) struct Status(c_int);

impl Status {
    pub fn or_failed_to(self, action: impl Display) -> Result<()> {
        if self.0 == 0 { Ok(()) } else { Err(self.error(action)) }
    }

    fn error(self, action: impl Display) -> Error {
        let words = |describe: unsafe extern "system" fn(c_int, *mut *const c_char) -> Status| {
            let mut text = std::ptr::null();
            // SAFETY: it writes one pointer, which on success is to a static C string.
            unsafe { (describe(self.0, &mut text).0 == 0).then(|| CStr::from_ptr(text).to_string_lossy()) }
        };
        let described = Api::get().ok().and_then(|api| Some((words(api.error_name)?, words(api.error_string)?)));
        let reason = described.map_or_else(|| format!("status {}", self.0), |(name, text)| format!("{name}, {text}"));
        Error::device(format!("CUDA failed to {action}: {reason}"))
    }
}

/// For the calls that go through a caller's cudarc stream.
pub(super) fn failure(action: &str) -> impl Fn(DriverError) -> Error {
    move |error| Status(error.0 as c_int).error(action)
}

macro_rules! api {
    ($($field:ident = $symbol:ident($($parameter:ty),*);)*) => {
        pub(super) struct Api {
            $(pub $field: unsafe extern "system" fn($($parameter),*) -> Status,)*
            _library: libloading::Library,
        }

        impl Api {
            fn load() -> Option<Self> {
                let library = open_library(if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] })?;
                // SAFETY: these are the signatures of `cuda.h`, and the library lives as long as the pointers.
                unsafe { Some(Self { $($field: *library.get(stringify!($symbol)).ok()?,)* _library: library }) }
            }
        }
    };
}

// Each is in every driver since CUDA 7, so one that is too old still loads, and can tell its version.
api! {
    error_name = cuGetErrorName(c_int, *mut *const c_char);
    error_string = cuGetErrorString(c_int, *mut *const c_char);
    version = cuDriverGetVersion(*mut c_int);
    init = cuInit(c_uint);
    device = cuDeviceGet(*mut c_int, c_int);
    attribute = cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, c_int);
    retain_primary_context = cuDevicePrimaryCtxRetain(*mut CUcontext, c_int);
    get_context = cuCtxGetCurrent(*mut CUcontext);
    set_context = cuCtxSetCurrent(CUcontext);
    load_module = cuModuleLoadDataEx(*mut CUmodule, *const c_char, c_uint, *mut CUjit_option, *mut *mut c_void);
    function = cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    launch = cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void
    );
    fill = cuMemsetD8Async(u64, u8, usize, CUstream);
    copy = cuMemcpyDtoDAsync_v2(u64, u64, usize, CUstream);
    download = cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, CUstream);
    synchronize = cuStreamSynchronize(CUstream);
}

impl Api {
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        let missing = || Error::device("a tensor is on a CUDA device, but no NVIDIA driver (libcuda) could be loaded");
        API.get_or_init(Self::load).as_ref().ok_or_else(missing)
    }
}
