//! Bindings of the RoI operators. Each takes its source, the boxes, a tuple of settings, and what it fills.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::binding::settings::{self, Pyramid, multi_scale_roi_align as pyramid_options};

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

macro_rules! linear {
    ($forward:ident, $backward:ident, $options:ident) => {
        linear!(@one $forward, "input", "output", $options);
        linear!(@one $backward, "grad_output", "grad_input", $options);
    };
    (@one $name:ident, $source:literal, $target:literal, $options:ident) => {
        #[pyfunction]
        pub(super) fn $name(source: Object, boxes: Object, settings: Object, target: Object) -> PyResult<()> {
            let (py, options) = (source.py(), settings::$options(settings.extract()?));
            let (source, boxes) = (Tensor::borrow($source, source)?, Tensor::borrow("boxes", boxes)?);
            let mut target = Tensor::borrow($target, target)?;
            let (caller, source, boxes, target) = (source.caller(), source.view(), boxes.view(), target.view_mut()?);
            caller.run(py, || crate::$name(source, boxes, &options, target))
        }
    };
}
linear!(roi_align, roi_align_backward, roi_align);
linear!(roi_align_rotated, roi_align_rotated_backward, roi_align_rotated);
linear!(ps_roi_align, ps_roi_align_backward, ps_roi_align);
linear!(ps_roi_pool, ps_roi_pool_backward, roi_pool);

macro_rules! output_shape {
    ($name:ident, $function:ident) => {
        #[pyfunction]
        pub(super) fn $name(input: Vec<usize>, boxes: Vec<usize>, output_size: [usize; 2]) -> PyResult<[usize; 4]> {
            Ok(crate::$function(&input, &boxes, output_size)?)
        }
    };
}
output_shape!(roi_align_shape, roi_align_output_shape);
output_shape!(roi_align_rotated_shape, roi_align_rotated_output_shape);
output_shape!(crop_boxes_shape, crop_boxes_output_shape);
output_shape!(roi_pool_shape, roi_pool_output_shape);
output_shape!(ps_roi_align_shape, ps_roi_align_output_shape);
output_shape!(ps_roi_pool_shape, ps_roi_pool_output_shape);

#[pyfunction]
#[pyo3(signature = (input, boxes, settings, output, argmax=None))]
pub(super) fn roi_pool(
    input: Object,
    boxes: Object,
    settings: (f64,),
    output: Object,
    argmax: Option<Object>,
) -> PyResult<()> {
    let (py, input, boxes) = (input.py(), Tensor::borrow("input", input)?, Tensor::borrow("boxes", boxes)?);
    let (mut output, mut argmax) = (Tensor::borrow("output", output)?, Tensor::borrow_optional("argmax", argmax)?);
    let (output, argmax) = (output.view_mut()?, argmax.as_mut().map(Tensor::view_mut).transpose()?);
    let (caller, input, boxes) = (input.caller(), input.view(), boxes.view());
    caller.run(py, || crate::roi_pool(input, boxes, &settings::roi_pool(settings), output, argmax))
}

#[pyfunction]
pub(super) fn roi_pool_backward(
    grad_output: Object,
    boxes: Object,
    argmax: Object,
    settings: (f64,),
    grad_input: Object,
) -> PyResult<()> {
    let (py, grad_output, boxes) =
        (boxes.py(), Tensor::borrow("grad_output", grad_output)?, Tensor::borrow("boxes", boxes)?);
    let (argmax, mut grad_input) = (Tensor::borrow("argmax", argmax)?, Tensor::borrow("grad_input", grad_input)?);
    let (caller, grad_output, boxes, argmax) = (grad_output.caller(), grad_output.view(), boxes.view(), argmax.view());
    let grad_input = grad_input.view_mut()?;
    caller.run(py, || crate::roi_pool_backward(grad_output, boxes, argmax, &settings::roi_pool(settings), grad_input))
}

/// The settings are the sampling ratio, `mean`, `std` and whether to reverse the channels.
#[pyfunction]
pub(super) fn crop_boxes(
    images: Object,
    boxes: Object,
    settings: (i64, Vec<f64>, Vec<f64>, bool),
    output: Object,
) -> PyResult<()> {
    let (py, images, boxes) = (images.py(), Tensor::borrow("images", images)?, Tensor::borrow("boxes", boxes)?);
    let ((sampling_ratio, mean, std, reverses), mut output) = (settings, Tensor::borrow("output", output)?);
    let options = settings::crop_boxes((sampling_ratio, &mean, &std)).reverse_channels(reverses);
    let (caller, images, boxes, output) = (images.caller(), images.view(), boxes.view(), output.view_mut()?);
    caller.run(py, || crate::crop_boxes(images, boxes, &options, output))
}

fn borrow_all(name: &'static str, objects: &[Bound<PyAny>]) -> PyResult<Vec<Tensor>> {
    objects.iter().map(|object| Tensor::borrow(name, object)).collect()
}

#[pyfunction]
pub(super) fn multi_scale_roi_align(
    features: Vec<Bound<PyAny>>,
    boxes: Object,
    settings: Pyramid,
    output: Object,
) -> PyResult<()> {
    let (py, features, boxes) = (boxes.py(), borrow_all("features", &features)?, Tensor::borrow("boxes", boxes)?);
    let mut output = Tensor::borrow("output", output)?;
    let features: Vec<_> = features.iter().map(Tensor::view).collect();
    let (caller, boxes, output) = (boxes.caller(), boxes.view(), output.view_mut()?);
    caller.run(py, || crate::multi_scale_roi_align(&features, boxes, &pyramid_options(settings), output))
}

#[pyfunction]
pub(super) fn multi_scale_roi_align_backward(
    grad_output: Object,
    boxes: Object,
    settings: Pyramid,
    grad_features: Vec<Bound<PyAny>>,
) -> PyResult<()> {
    let (py, grad_output, boxes) =
        (boxes.py(), Tensor::borrow("grad_output", grad_output)?, Tensor::borrow("boxes", boxes)?);
    let mut grad_features = borrow_all("grad_features", &grad_features)?;
    let grad_features = grad_features.iter_mut().map(Tensor::view_mut).collect::<PyResult<_>>()?;
    let (caller, grad_output, boxes) = (boxes.caller(), grad_output.view(), boxes.view());
    caller.run(py, || {
        crate::multi_scale_roi_align_backward(grad_output, boxes, &pyramid_options(settings), grad_features)
    })
}

#[pyfunction]
pub(super) fn multi_scale_roi_align_shape(
    features: Vec<Vec<usize>>,
    boxes: Vec<usize>,
    output_size: [usize; 2],
    settings: Pyramid,
) -> PyResult<[usize; 4]> {
    let features: Vec<_> = features.iter().map(Vec::as_slice).collect();
    Ok(crate::multi_scale_roi_align_output_shape(&features, &boxes, output_size, &pyramid_options(settings))?)
}
