//! The extension module `boxwood._native`. It is private to the Python package, which allocates every result.
//!
//! Each `<operator>_shape` takes shapes in place of tensors. It lets a fake kernel refuse just what the real one does.

mod caller;
mod cuda;
mod deform_conv2d;
mod dlpack;
mod indices;
mod masks;
mod ms_deform_attn;
mod nms;
mod overlap;
mod paste;
mod roi;
mod tensor;
mod torch;
mod tuning;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;

use crate::Error;
use crate::cpu::simd;

pyo3::import_exception!(boxwood._errors, InputError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input { .. } => InputError::new_err(error.to_string()),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
            Error::Device { message } => cuda::take_cause().unwrap_or_else(|| PyRuntimeError::new_err(message)),
        }
    }
}

#[pyfunction]
fn simd_level() -> &'static str {
    crate::simd_level()
}

#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    simd::available().iter().map(|level| level.0).collect()
}

#[pyfunction]
fn set_simd_level(name: &str) -> PyResult<()> {
    Ok(simd::force(name)?)
}

#[pyfunction]
fn rayon_threads() -> usize {
    rayon::current_num_threads()
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        cuda::set_cuda_host,
        deform_conv2d::{deform_conv2d, deform_conv2d_backward, deform_conv2d_shape},
        masks::{check_mask_nms_shapes, mask_iou, mask_iou_shape, mask_nms, masks_to_boxes, masks_to_boxes_shape},
        ms_deform_attn::{ms_deform_attn, ms_deform_attn_backward, ms_deform_attn_shape},
        nms::{check_nms_shapes, merge_boxes, multiclass_nms, multiclass_nms_shape, nms, nms_to_bytes, soft_nms},
        overlap::{box_iou, box_iou_backward, box_iou_shape},
        overlap::{box_iou_rotated, box_iou_rotated_backward, box_iou_rotated_shape},
        paste::{paste_masks, paste_masks_shape},
        rayon_threads,
        roi::{
            crop_boxes, crop_boxes_shape, multi_scale_roi_align, multi_scale_roi_align_backward,
            multi_scale_roi_align_shape, ps_roi_align, ps_roi_align_backward, ps_roi_align_shape, ps_roi_pool,
            ps_roi_pool_backward, ps_roi_pool_shape, roi_align, roi_align_backward, roi_align_rotated,
            roi_align_rotated_backward, roi_align_rotated_shape, roi_align_shape, roi_pool, roi_pool_backward,
            roi_pool_shape,
        },
        set_simd_level, simd_level, simd_levels,
        torch::attach_torch,
        tuning::{time_tasks, with_routes},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        // Asking now records this process as the one that owns the thread pools.
        crate::cpu::executor::is_forked();
        Ok(crate::cpu::simd::choose()?)
    }
}
