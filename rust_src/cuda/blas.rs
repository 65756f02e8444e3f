//! Matrix products for Rust callers.
//!
//! cuBLAS is loaded here and not by cudarc, which tries `libcublas.so` first, and when built for CUDA 12 never looks
//! for the library of CUDA 13.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t, cudaDataType_t};
use cudarc::driver::{CudaStream, sys::CUstream};

use super::Matrices;
use super::api::{failure, open_library};
use crate::dtype::DType;
use crate::{Error, Result};

/// `cublasGemmStridedBatchedEx`. Each matrix is an address, a type, a leading dimension and a step to the next.
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
    *const c_void,
    *const c_void, cudaDataType_t, c_int, i64,
    *const c_void, cudaDataType_t, c_int, i64,
    *const c_void,
    *mut c_void, cudaDataType_t, c_int, i64,
    c_int, cublasComputeType_t, cublasGemmAlgo_t,
) -> c_int;

struct Functions {
    create: unsafe extern "C" fn(*mut cublasHandle_t) -> c_int,
    destroy: unsafe extern "C" fn(cublasHandle_t) -> c_int,
    set_stream: unsafe extern "C" fn(cublasHandle_t, CUstream) -> c_int,
    gemm: Gemm,
    _library: libloading::Library,
}

impl Functions {
    fn load() -> Option<Self> {
        // Version 12 comes before 13 because it runs on every driver that boxwood does.
        let library = open_library(if cfg!(windows) {
            &["cublas64_12.dll", "cublas64_13.dll", "cublas64_11.dll"]
        } else {
            &["libcublas.so.12", "libcublas.so.13", "libcublas.so.11", "libcublas.so"]
        })?;
        // SAFETY: these are the signatures of `cublas_api.h`, and the library lives as long as the pointers.
        unsafe {
            Some(Self {
                create: *library.get("cublasCreate_v2").ok()?,
                destroy: *library.get("cublasDestroy_v2").ok()?,
                set_stream: *library.get("cublasSetStream_v2").ok()?,
                gemm: *library.get("cublasGemmStridedBatchedEx").ok()?,
                _library: library,
            })
        }
    }
}

fn checked(status: c_int, action: &str) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::device(format!("cuBLAS failed to {action}: status {status}"))) }
}

/// A cuBLAS handle that queues its work on one stream.
pub(super) struct Blas {
    functions: &'static Functions,
    handle: usize,
    stream: Arc<CudaStream>,
}

impl Blas {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        static FUNCTIONS: OnceLock<Option<Functions>> = OnceLock::new();
        let Some(functions) = FUNCTIONS.get_or_init(Functions::load) else {
            return Err(Error::device(
                "cuBLAS could not be loaded: libcublas.so.12 or .13 must be on the library path",
            ));
        };
        stream.context().bind_to_thread().map_err(failure("set the context"))?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: it writes one handle.
        checked(unsafe { (functions.create)(&mut handle) }, "start")?;
        let blas = Self { functions, handle: handle as usize, stream };
        // SAFETY: the handle is new, and keeps the stream alive.
        checked(unsafe { (functions.set_stream)(handle, blas.stream.cu_stream()) }, "take the stream")?;
        Ok(blas)
    }

    /// `c = a b`, or with `accumulate`, `c += a b`. `a` and `b` have one dtype. `c` and the sums are float64 if they
    /// are, and otherwise float32.
    ///
    /// # Safety
    /// The shapes must agree, and each operand must fit its buffer.
    pub unsafe fn matmul(&mut self, [a, b, c]: [Matrices; 3], accumulate: bool) -> Result<()> {
        use cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
        use cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};

        let factors = a.dtype;
        let (factor_type, sum_type, compute) = match factors {
            DType::F64 => (CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F),
            DType::F16 => (CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F),
            DType::BF16 => (CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F),
            _ => (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F),
        };
        // The two scalars have the type of the sums.
        let scalar = |is_one: bool| -> *const c_void {
            static SCALARS: ([f32; 2], [f64; 2]) = ([0.0, 1.0], [0.0, 1.0]);
            let nth = usize::from(is_one);
            if factors == DType::F64 { (&raw const SCALARS.1[nth]).cast() } else { (&raw const SCALARS.0[nth]).cast() }
        };
        // cuBLAS writes column by column.
        let [a, b, c] = if c.is_row_major { [b, a, c].map(Matrices::transposed) } else { [a, b, c] };
        let size = |size: usize| i32::try_from(size).map_err(|_| Error::device("a matrix is too large for cuBLAS"));
        let operation = |matrices: Matrices| if matrices.is_row_major { CUBLAS_OP_T } else { CUBLAS_OP_N };
        let address = |matrices: Matrices| matrices.buffer.address() + (matrices.start * matrices.dtype.size()) as u64;
        let (batch, m, n, k) = (size(c.shape[0])?, size(c.shape[1])?, size(c.shape[2])?, size(a.shape[2])?);
        #[rustfmt::skip]
        // SAFETY: the caller's promise.
        let status = unsafe {
            (self.functions.gemm)(
                self.handle as _, operation(a), operation(b), m, n, k,
                scalar(true),
                address(a) as _, factor_type, size(a.pitch)?, a.step as i64,
                address(b) as _, factor_type, size(b.pitch)?, b.step as i64,
                scalar(accumulate),
                address(c) as _, sum_type, size(c.pitch)?, c.step as i64,
                batch, compute, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        checked(status, "multiply")
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again. If this fails, there is nothing left to try.
        unsafe { (self.functions.destroy)(self.handle as _) };
    }
}
