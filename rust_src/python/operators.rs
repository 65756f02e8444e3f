//! Runs any declared operator for Python. Arguments come by position, in the order of the schema.

use std::rc::Rc;

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyList, PyTuple};

use super::tensor::Tensor;
use super::{torch, tuning};
use crate::cpu::executor;
use crate::declaration::arguments::{Value, Viewable};
use crate::declaration::schema::{Kind, Parameter};
use crate::declaration::{Arguments, Job, Operator, Output, Prepare, Search};
use crate::ops::OPERATORS;
use crate::tensor::{Layout, MAX_AXES};
use crate::{View, ViewMut, memory};

type Object<'py> = Bound<'py, PyAny>;

/// A result so large gets fresh pages, which are zeros until they are written. glibc recycles smaller blocks, and would
/// clear those on one thread.
const FREE_ZEROS_BYTES: usize = 32 << 20;

fn find(name: &str) -> PyResult<&'static Operator> {
    OPERATORS.iter().find(|operator| operator.schema.name == name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))
}

/// A name, whether it is that of a tensor or a list of them, and the default as Python spells it.
type Described = (&'static str, bool, Option<&'static str>);

/// The schema of an operator, its parameters, and whether it has a CUDA kernel.
#[pyfunction]
pub(super) fn declaration(name: &str) -> PyResult<(&'static str, Vec<Described>, bool)> {
    let Operator { schema, has_cuda_kernel, .. } = find(name)?;
    let parameters = schema.parameters[..schema.registered].iter();
    let parameters = parameters.map(|each| (each.name, each.kind == Kind::Tensor, each.default));
    Ok((schema.text, parameters.collect(), *has_cuda_kernel))
}

/// Each result comes from `allocate(first, shape, dtype, channels_last, zeros)`. `first` is the first tensor of the
/// call, and `dtype` is a name, or `None` for that of `first`.
#[pyfunction]
pub(super) fn run<'py>(name: &str, args: &Bound<'py, PyTuple>, allocate: &Object<'py>) -> PyResult<Object<'py>> {
    let (py, operator) = (args.py(), find(name)?);
    let values = read(operator, args, borrow)?;
    let call = Arguments { schema: &operator.schema, values: &values };
    let (first, first_view) = first_tensor(args.get_item(0)?, &values[0])?;
    let job = match operator.prepare {
        Prepare::FixedShape(prepare) => prepare(call)?,
        Prepare::Selection(prepare) => search(&first, prepare(call)?)?,
    };
    let first_view = first_view.expect("every operator refuses a call with no tensor");

    let bytes = |output: &Output| memory::product(output.shape()).saturating_mul(output.dtype.size());
    let zeros = job.prefers_zeros && first_view.gpu().is_none() && bytes(&job.outputs[0]) >= FREE_ZEROS_BYTES;
    let mut results = memory::with_capacity(job.outputs.len())?;
    let mut tensors = memory::with_capacity(job.outputs.len())?;
    for output in &job.outputs {
        let dtype = (output.dtype != first_view.dtype()).then(|| output.dtype.name());
        let result =
            allocate.call1((&first, PyTuple::new(py, output.shape())?, dtype, output.is_channels_last, zeros))?;
        tensors.push(borrow_result(&result, output)?);
        results.push(result);
    }
    let views = memory::try_collect(tensors.iter_mut().map(Tensor::view_mut))?;
    match operator.prepare {
        Prepare::FixedShape(_) => detached(&first, || (job.fill)(views, zeros))?,
        // Only a copy is left, and taking the GIL back could cost far more.
        Prepare::Selection(_) => (job.fill)(views, zeros)?,
    }
    Ok(match operator.schema.returns {
        "Tensor" => results.remove(0),
        "Tensor[]" => PyList::new(py, results)?.into_any(),
        _ => PyTuple::new(py, results)?.into_any(),
    })
}

/// The indices that a selection keeps, as the bytes of int64s. On few boxes, one more DLPack exchange would cost as
/// much as the search.
#[pyfunction]
pub(super) fn run_to_bytes<'py>(name: &str, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyByteArray>> {
    let operator = find(name)?;
    let (Prepare::Selection(prepare), "Tensor") = (operator.prepare, operator.schema.returns) else {
        return Err(PyTypeError::new_err(format!("{name} does not give a vector of indices")));
    };
    let values = read(operator, args, borrow)?;
    let job = search(&args.get_item(0)?, prepare(Arguments { schema: &operator.schema, values: &values })?)?;
    let count = job.outputs[0].shape()[0];
    PyByteArray::new_with(args.py(), count * size_of::<i64>(), |bytes| {
        // Python aligns what it allocates, and allocates nothing for no bytes.
        let indices: &mut [i64] = if count == 0 { &mut [] } else { bytemuck::cast_slice_mut(bytes) };
        Ok((job.fill)(vec![ViewMut::new(indices, &[count])?], false)?)
    })
}

/// Refuses the shapes and settings that `run` would. It takes a shape in place of each tensor.
#[pyfunction]
pub(super) fn check_shapes(name: &str, args: &Bound<PyTuple>) -> PyResult<()> {
    let operator = find(name)?;
    let values = read(operator, args, |name, shape| {
        Ok(Rc::new(BareShape(Layout::of_shape(name, &shape.extract::<Vec<usize>>()?)?)))
    })?;
    let call = Arguments { schema: &operator.schema, values: &values };
    Ok(match operator.prepare {
        Prepare::FixedShape(prepare) => prepare(call).map(drop),
        Prepare::Selection(prepare) => prepare(call).map(drop),
    }?)
}

/// A float32 tensor whose elements are all the same one.
struct BareShape(Layout);

impl Viewable for BareShape {
    fn view(&self) -> View<'_> {
        let shape = self.0.shape();
        View::with_strides(&[0f32], shape, &[0; MAX_AXES][..shape.len()]).expect("a layout has this shape")
    }
}

type ReadTensor = fn(&'static str, &Object) -> PyResult<Rc<dyn Viewable>>;

fn borrow(name: &'static str, object: &Object) -> PyResult<Rc<dyn Viewable>> {
    Ok(Rc::new(Tensor::borrow(name, object)?))
}

fn borrow_result(result: &Object, output: &Output) -> PyResult<Tensor> {
    let tensor = Tensor::borrow("output", result)?;
    tensor.view().layout().expect_shape("output", output.shape())?;
    tensor.view().layout().expect_dtype("output", output.dtype)?;
    Ok(tensor)
}

fn read(operator: &Operator, args: &Bound<PyTuple>, tensor: ReadTensor) -> PyResult<Vec<Value>> {
    let (schema, args) = (&operator.schema, args.iter_borrowed());
    if !(schema.registered..=schema.parameters.len()).contains(&args.len()) {
        return Err(PyTypeError::new_err(format!("{} arguments for {}", args.len(), schema.text)));
    }
    let (mut values, mut previous) = (Vec::with_capacity(args.len()), std::ptr::null_mut());
    for (parameter, object) in schema.parameters.iter().zip(args) {
        let is_repeated = std::mem::replace(&mut previous, object.as_ptr()) == object.as_ptr();
        values.push(match values.last() {
            // Borrowing may copy, and `mask_iou` would pack two copies of the same masks twice.
            Some(Value::Tensor(same)) if is_repeated && parameter.kind == Kind::Tensor => {
                Value::Tensor(Rc::clone(same))
            }
            _ if object.is_none() => Value::None,
            _ if parameter.is_list => {
                let items: Vec<Object> = object.extract()?;
                Value::List(memory::try_collect(items.iter().map(|item| read_item(parameter, item, tensor)))?)
            }
            _ => read_item(parameter, &object, tensor)?,
        });
    }
    Ok(values)
}

fn read_item(parameter: &Parameter, object: &Object, tensor: ReadTensor) -> PyResult<Value> {
    Ok(match parameter.kind {
        Kind::Tensor => Value::Tensor(tensor(parameter.name, object)?),
        Kind::Float => Value::Float(object.extract()?),
        Kind::Int => Value::Int(object.extract()?),
        Kind::Bool => Value::Bool(object.extract()?),
        Kind::Text => Value::Text(object.extract()?),
    })
}

/// The first argument, or its first item, and the view of that if it is a tensor.
fn first_tensor<'py, 'a>(object: Object<'py>, value: &'a Value) -> PyResult<(Object<'py>, Option<View<'a>>)> {
    match value {
        Value::Tensor(tensor) => Ok((object, Some(tensor.view()))),
        Value::List(items) if !items.is_empty() => first_tensor(object.get_item(0)?, &items[0]),
        _ => Ok((object, None)),
    }
}

/// Runs a search, which a signal such as Ctrl-C can stop.
fn search<'a>(first: &Object, search: Search<'a>) -> PyResult<Job<'a>> {
    let mut interruption = Ok(());
    let job = detached(first, || {
        search(&mut || {
            interruption = Python::attach(|py| py.check_signals());
            interruption.is_ok()
        })
    });
    interruption.and(job)
}

/// Runs `work` without the GIL, on the threads of the framework that `tensor` belongs to.
pub(super) fn detached<R: Send>(tensor: &Object, work: impl FnOnce() -> crate::Result<R> + Send) -> PyResult<R> {
    let pool = tuning::recording_pool().or_else(|| torch::of(tensor)?.pool());
    Ok(tensor.py().detach(|| executor::with_host_pool(pool, work))?)
}
