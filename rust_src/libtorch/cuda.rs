//! The GPU for libtorch's callers: torch supplies the stream, working memory and matrix products.
#![allow(unsafe_code)]

use super::owner::{Device, Owner};
use super::shim::{self, check, returned, shim};
use crate::Result;
use crate::cuda::{Buffer, Gpu, Host, Matrices};
use crate::dtype::DType;
use crate::tensor::Layout;

/// That device, with the stream that is current on this thread.
pub(super) fn gpu(index: i32) -> Result<Gpu> {
    let cuda = shim::cuda()?;
    // SAFETY: it only writes one pointer.
    let stream = returned(|out| unsafe { (cuda.aoti_torch_get_current_cuda_stream)(index, out) })?;
    Ok(Gpu::hosted(index as usize, stream, Box::new(TorchHost(Device::Cuda(index)))))
}

struct TorchHost(Device);

impl TorchHost {
    /// # Safety
    /// The matrices must fit their buffer, and the tensor must not outlive that.
    unsafe fn tensor(&self, matrices: Matrices) -> Result<Owner> {
        let (shim, (kind, index)) = (shim(), self.0.codes());
        let data = (matrices.buffer.address() as usize + matrices.start * matrices.dtype.size()) as *mut u8;
        let [shape, strides] = [matrices.shape, matrices.strides()].map(|sizes| sizes.map(|size| size as i64));
        let (shape, strides, dtype) = (shape.as_ptr(), strides.as_ptr(), shim.code(matrices.dtype));
        // SAFETY: the caller's promise. The handle is new, and does not own the memory.
        unsafe {
            let create = shim.aoti_torch_create_tensor_from_blob;
            Ok(Owner::new(returned(|out| create(data, 3, shape, strides, 0, dtype, kind, index, out))?))
        }
    }
}

impl Host for TorchHost {
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let owner = Owner::allocate(&Layout::new("working memory", DType::U8, &[bytes], None)?, self.0)?;
        let address = owner.get(shim().torch_get_const_data_ptr)?;
        // SAFETY: torch has just allocated that many bytes, for the current stream.
        Ok(unsafe { Buffer::new(address as u64, bytes, Box::new(owner)) })
    }

    /// The stable interface of torch 2.10 has no product of half types that gives float32.
    fn multiplies(&self, _half: DType) -> Result<bool> {
        Ok(false)
    }

    unsafe fn matmul(&self, [a, b, c]: [Matrices; 3], accumulate: bool) -> Result<()> {
        // With 0, torch ignores what the buffer held.
        let beta = f64::from(accumulate);
        // SAFETY: the caller's promise, and the tensors end with this call.
        unsafe {
            let (a, b, c) = (self.tensor(a)?, self.tensor(b)?, self.tensor(c)?);
            check((shim::cuda()?.aoti_torch_cuda_baddbmm_out)(
                c.handle(),
                c.handle(),
                a.handle(),
                b.handle(),
                beta,
                1.0,
            ))
        }
    }
}
