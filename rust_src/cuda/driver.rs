//! Loads the driver and the kernels, and makes the few driver calls that there are.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Mutex, OnceLock, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::{DriverError, result, sys};

use super::Gpu;
use crate::{Error, Result};

/// CUDA 12.0, which came with driver r525, is the first to read our PTX.
const OLDEST_DRIVER: i32 = 12_000;
const OLDEST_CARD: (i32, i32) = (7, 5);

/// One file of PTX.
pub(crate) struct Module {
    pub name: &'static str,
    pub ptx: &'static str,
}

macro_rules! module {
    ($name:literal) => {
        $crate::cuda::launch::Module {
            name: $name,
            ptx: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/ptx/", $name, ".ptx")),
        }
    };
}
pub(crate) use module;

impl Module {
    /// The size of a kernel's one parameter. `cuLaunchKernel` would read that many bytes, whatever it was given.
    fn parameter_bytes(&self, kernel: &str) -> Option<usize> {
        let after = self.ptx.split_once(&format!(" {kernel}_param_0["))?.1;
        let (bytes, rest) = after.split_once(']')?;
        bytes.parse().ok().filter(|_| rest.trim_start().starts_with(')'))
    }
}

pub(super) fn failure(action: &str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let reason = error.error_string().map_or("no description".into(), |reason| reason.to_string_lossy());
        Error::device(format!("CUDA failed to {action}: {:?}, {reason}", error.0))
    }
}

fn check_driver() -> Result<()> {
    static IS_PRESENT: OnceLock<bool> = OnceLock::new();
    // SAFETY: this loads the driver's library, as any use of CUDA must. Without asking first, cudarc would panic.
    if !IS_PRESENT.get_or_init(|| unsafe { sys::is_culib_present() }) {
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
    Ok(())
}

/// Handles, as addresses, that stay valid for the life of the process.
struct Loaded {
    primary_contexts: BTreeMap<usize, usize>,
    modules: BTreeMap<(usize, &'static str), usize>,
    /// Each with the size of its parameter.
    kernels: BTreeMap<(usize, String), (usize, usize)>,
}

static LOADED: Mutex<Loaded> =
    Mutex::new(Loaded { primary_contexts: BTreeMap::new(), modules: BTreeMap::new(), kernels: BTreeMap::new() });

/// While this lives, the GPU's context is current on this thread.
pub(crate) struct Context<'a> {
    pub gpu: &'a Gpu,
    handle: usize,
    previous: sys::CUcontext,
}

impl<'a> Context<'a> {
    pub fn enter(gpu: &'a Gpu) -> Result<Self> {
        check_driver()?;
        result::init().map_err(failure("start"))?;
        let device = result::device::get(gpu.ordinal as i32).map_err(failure("find the device"))?;
        // SAFETY: the device has just been looked up.
        let attribute =
            |which| unsafe { result::device::get_attribute(device, which) }.map_err(failure("describe the device"));
        let (major, minor) = (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        if (major, minor) < OLDEST_CARD {
            let ordinal = gpu.ordinal;
            return Err(Error::device(format!(
                "cuda:{ordinal} is not supported: it has compute capability {major}.{minor}, and boxwood needs 7.5 or later"
            )));
        }

        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        // Retained once and never released, which keeps the modules that are loaded into it alive.
        let primary = match loaded.primary_contexts.get(&gpu.ordinal) {
            Some(&primary) => primary,
            // SAFETY: as above.
            None => unsafe { result::primary_ctx::retain(device) }.map_err(failure("open the device"))? as usize,
        };
        loaded.primary_contexts.insert(gpu.ordinal, primary);
        if gpu.host.native_stream().is_some_and(|stream| stream.context().cu_ctx() as usize != primary) {
            return Err(Error::device("the stream must belong to its device's primary context"));
        }
        let previous = result::ctx::get_current().map_err(failure("get the context"))?.unwrap_or(std::ptr::null_mut());
        // SAFETY: the context is retained.
        unsafe { result::ctx::set_current(primary as sys::CUcontext) }.map_err(failure("set the context"))?;
        Ok(Self { gpu, handle: primary, previous })
    }

    fn stream(&self) -> sys::CUstream {
        self.gpu.stream as sys::CUstream
    }

    fn kernel(&self, module: &Module, name: &str) -> Result<(usize, usize)> {
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.handle, name.to_owned());
        if let Some(&kernel) = loaded.kernels.get(&key) {
            return Ok(kernel);
        }
        let text = |text: &str| CString::new(text).expect("PTX is plain text");
        let handle = match loaded.modules.get(&(self.handle, module.name)) {
            Some(&handle) => handle,
            // SAFETY: the PTX is a C string that outlives the call.
            None => unsafe { result::module::load_data(text(module.ptx).as_ptr().cast()) }
                .map_err(failure("load the kernels"))? as usize,
        };
        loaded.modules.insert((self.handle, module.name), handle);
        // SAFETY: the module is loaded, and never unloaded.
        let function = unsafe { result::module::get_function(handle as sys::CUmodule, text(name)) }
            .map_err(failure("find a kernel"))?;
        Ok(*loaded.kernels.entry(key).or_insert((function as usize, module.parameter_bytes(name).unwrap_or(0))))
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `parameter` must be the struct that the kernel takes. With it and with this grid, the kernel must touch only memory
    /// on this GPU that the caller may read, or write, until the stream gets to it. That holds for the elements of a
    /// view, and for a [`Buffer`](super::Buffer) that is alive now, since both are released in the stream's order.
    pub unsafe fn launch<P: bytemuck::Pod>(
        &self,
        module: &Module,
        name: &str,
        blocks: usize,
        threads: usize,
        parameter: &P,
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        let Ok(blocks) = i32::try_from(blocks) else {
            return Err(Error::device(format!("the tensors are too large for one launch of {name}")));
        };
        let (function, bytes) = self.kernel(module, name)?;
        assert_eq!(bytes, size_of::<P>(), "{name} takes another parameter than Rust passes");
        let parameters = &mut [std::ptr::from_ref(parameter).cast_mut().cast()];
        // SAFETY: the parameter has the size that the PTX declares, the driver only reads it, and the caller vouches
        // for what it points to.
        unsafe {
            result::launch_kernel(
                function as sys::CUfunction,
                (blocks as u32, 1, 1),
                (threads as u32, 1, 1),
                0,
                self.stream(),
                parameters,
            )
        }
        .map_err(|error| failure(&format!("launch {name}"))(error))
    }

    /// # Safety
    /// The caller must be free to write these bytes, as for [`Self::launch`].
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { result::memset_d8_async(address, 0, bytes, self.stream()) }.map_err(failure("clear memory"))
    }

    /// # Safety
    /// The caller must be free to read `bytes` at `source` and to write them at `target`, as for [`Self::launch`].
    #[cfg(feature = "python")]
    pub unsafe fn copy(&self, source: u64, target: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { result::memcpy_dtod_async(target, source, bytes, self.stream()) }.map_err(failure("copy memory"))
    }

    /// Waits for the stream.
    ///
    /// # Safety
    /// The caller must be free to read as much as `target` holds at `source`, as for [`Self::launch`].
    pub unsafe fn download<T: bytemuck::Pod>(&self, source: u64, target: &mut [T]) -> Result<()> {
        // SAFETY: the caller's promise, and the copy is over before `target` is given back.
        unsafe {
            result::memcpy_dtoh_async(target, source, self.stream())
                .and_then(|()| result::stream::synchronize(self.stream()))
        }
        .map_err(failure("finish the queued work"))
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: it was current a moment ago, or is null, which unbinds. If this fails, there is nothing left to try.
        let _ = unsafe { result::ctx::set_current(self.previous) };
    }
}
