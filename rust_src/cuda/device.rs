//! What is asked of the driver only once: its version, each card's context, and each kernel's machine code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr::{null_mut, without_provenance_mut};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use cudarc::driver::sys::CUmodule;

use super::api::Api;
use super::once_map::OnceMap;
use super::ptx;
use crate::{Error, Result};

/// CUDA 12.0, which came with driver r525, is the first to read our PTX.
const OLDEST_DRIVER: i32 = 12_000;
const OLDEST_CARD: (i32, i32) = (7, 5);

fn start_driver() -> Result<&'static Api> {
    let api = Api::get()?;
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { (api.version)(&mut version) }.or_failed_to("tell its version")?;
    if version < OLDEST_DRIVER {
        let version = format!("{}.{}", version / 1000, version % 1000 / 10);
        return Err(Error::device(format!(
            "the NVIDIA driver is too old: it has CUDA {version}, and boxwood needs 12.0 (r525) or later"
        )));
    }
    // SAFETY: it takes no pointer.
    unsafe { (api.init)(0) }.or_failed_to("start")?;
    Ok(api)
}

/// A supported card. Its handles are kept as addresses, and stay valid for the life of the process.
pub(super) struct Device {
    pub api: &'static Api,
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
        let (api, mut device) = (start_driver()?, 0);
        // SAFETY: it writes one integer.
        unsafe { (api.device)(&mut device, ordinal as i32) }.or_failed_to("find the device")?;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { (api.attribute)(&mut value, which, device) }.or_failed_to("describe the device").map(|()| value)
        };
        let (major, minor) = (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        if (major, minor) < OLDEST_CARD {
            return Err(Error::device(format!(
                "cuda:{ordinal} is not supported: it has compute capability {major}.{minor}, and boxwood needs 7.5 or later"
            )));
        }
        let mut context = null_mut();
        // SAFETY: it writes one handle.
        unsafe { (api.retain_primary_context)(&mut context, device) }.or_failed_to("open the device")?;
        Ok(Self { api, primary_context: context as usize, kernels: OnceMap::new() })
    }

    /// Has the driver compile the kernel on first use, into the current context, which must be this device's. Kernels
    /// are known by name alone, so no two files may share one.
    pub fn kernel(&self, file: &str, name: &str) -> Result<&Kernel> {
        self.kernels.get_or_make(name, || {
            let ptx = ptx::single_kernel(file, name);
            let text = |text: &str| CString::new(text).expect("PTX is plain text");
            let (module, mut function) = (self.compile(name, &text(&ptx))?, null_mut());
            // SAFETY: the module is loaded, and never unloaded.
            unsafe { (self.api.function)(&mut function, module, text(name).as_ptr()) }
                .or_failed_to(format_args!("find {name}"))?;
            Ok(Kernel { function: function as usize, parameter_bytes: ptx::parameter_bytes(&ptx, name).unwrap_or(0) })
        })
    }

    fn compile(&self, name: &str, ptx: &CStr) -> Result<CUmodule> {
        let (mut module, mut log) = (null_mut(), [0u8; 4096]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // The size goes in the place of a pointer. The last byte is held back, so that the log always ends.
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        // SAFETY: there are two options and two values, and the log has the room that they say.
        let status =
            unsafe { (self.api.load_module)(&mut module, ptx.as_ptr(), 2, options.as_mut_ptr(), values.as_mut_ptr()) };
        status.or_failed_to(format_args!("compile {name}")).map(|()| module).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::device(format!("{error}\n{log}").trim_end())
        })
    }
}
