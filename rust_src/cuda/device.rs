//! What is asked of the driver only once: its version, each card's context, and each kernel's machine code.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::OnceLock;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::{DriverError, result, sys};

use super::once_map::OnceMap;
use super::ptx;
use crate::{Error, Result};

/// CUDA 12.0, which came with driver r525, is the first to read our PTX.
const OLDEST_DRIVER: i32 = 12_000;
const OLDEST_CARD: (i32, i32) = (7, 5);

pub(super) fn failure(action: &str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let reason = error.error_string().map_or("no description".into(), |reason| reason.to_string_lossy());
        Error::device(format!("CUDA failed to {action}: {:?}, {reason}", error.0))
    }
}

/// The first of these NVIDIA libraries that the system can load.
pub(super) fn open_library(names: &[&str]) -> Option<libloading::Library> {
    // SAFETY: this runs the library's initialisers, as any use of it must.
    names.iter().find_map(|&name| unsafe { libloading::Library::new(name) }.ok())
}

fn start_driver() -> Result<()> {
    // cudarc panics without a driver, and its own test is absent if another crate has it link the driver instead.
    static IS_PRESENT: OnceLock<bool> = OnceLock::new();
    if !IS_PRESENT.get_or_init(|| open_library(&["libcuda.so", "libcuda.so.1", "nvcuda.dll"]).is_some()) {
        return Err(Error::device("a tensor is on a CUDA device, but no NVIDIA driver (libcuda) could be loaded"));
    }
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failure("tell its version"))?;
    if version < OLDEST_DRIVER {
        let version = format!("{}.{}", version / 1000, version % 1000 / 10);
        return Err(Error::device(format!(
            "the NVIDIA driver is too old: it has CUDA {version}, and boxwood needs 12.0 (r525) or later"
        )));
    }
    result::init().map_err(failure("start"))
}

/// A supported card. Its handles are kept as addresses, and stay valid for the life of the process.
pub(super) struct Device {
    /// Retained once and never released, which keeps the kernels that are loaded into it alive.
    pub primary_context: usize,
    kernels: OnceMap<String, Kernel>,
}

pub(super) struct Kernel {
    pub function: usize,
    pub parameter_bytes: usize,
}

impl Device {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static DEVICES: OnceMap<usize, Device> = OnceMap::new();
        DEVICES.get_or_make(&ordinal, || Self::open(ordinal))
    }

    fn open(ordinal: usize) -> Result<Self> {
        start_driver()?;
        let device = result::device::get(ordinal as i32).map_err(failure("find the device"))?;
        // SAFETY: the device has just been looked up.
        let attribute =
            |which| unsafe { result::device::get_attribute(device, which) }.map_err(failure("describe the device"));
        let (major, minor) = (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        if (major, minor) < OLDEST_CARD {
            return Err(Error::device(format!(
                "cuda:{ordinal} is not supported: it has compute capability {major}.{minor}, and boxwood needs 7.5 or later"
            )));
        }
        // SAFETY: as above.
        let context = unsafe { result::primary_ctx::retain(device) }.map_err(failure("open the device"))?;
        Ok(Self { primary_context: context as usize, kernels: OnceMap::new() })
    }

    /// Has the driver compile the kernel on first use, into the current context, which must be this device's. Kernels
    /// are known by name alone, so no two files may share one.
    pub fn kernel(&self, file: &str, name: &str) -> Result<&Kernel> {
        self.kernels.get_or_make(name, || {
            let ptx = ptx::single_kernel(file, name);
            let text = |text: &str| CString::new(text).expect("PTX is plain text");
            // SAFETY: the PTX is a C string that outlives the call.
            let module = unsafe { result::module::load_data(text(&ptx).as_ptr().cast()) }
                .map_err(failure(&format!("compile {name}")))?;
            // SAFETY: the module is loaded, and never unloaded.
            let function = unsafe { result::module::get_function(module, text(name)) }
                .map_err(failure(&format!("find {name}")))?;
            Ok(Kernel { function: function as usize, parameter_bytes: ptx::parameter_bytes(&ptx, name).unwrap_or(0) })
        })
    }
}
