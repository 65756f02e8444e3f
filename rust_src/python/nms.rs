//! Bindings of the NMS operators.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyByteArray;

use super::caller::Caller;
use super::indices;
use super::tensor::Tensor;
use crate::binding::kept::Kept;
use crate::binding::settings;
use crate::cpu::copy::copy;
use crate::ops::nms::{self as operator, Kind};
use crate::tensor::Layout;
use crate::{Detections, NmsOptions, View, memory};

type Object<'a, 'py> = &'a Bound<'py, PyAny>;
type Settings = settings::Nms<PyBackedStr>;

fn kind(rotated: bool) -> Kind {
    if rotated { Kind::Rotated } else { Kind::Upright }
}

fn parse(rotated: bool, settings: Settings) -> crate::Result<(Kind, NmsOptions)> {
    Ok((kind(rotated), settings::nms(kind(rotated), settings)?))
}

/// Boxes, scores and labels.
struct Candidates(Tensor, Tensor, Option<Tensor>);

impl Candidates {
    fn borrow(boxes: Object, scores: Object, idxs: Option<Object>) -> PyResult<Self> {
        Ok(Self(
            Tensor::borrow("boxes", boxes)?,
            Tensor::borrow("scores", scores)?,
            Tensor::borrow_optional("idxs", idxs)?,
        ))
    }

    fn views(&self) -> (Caller, View<'_>, View<'_>, Option<View<'_>>) {
        (self.0.caller(), self.0.view(), self.1.view(), self.2.as_ref().map(Tensor::view))
    }
}

/// The kept indices as the bytes of int64s. On few boxes, a third DLPack exchange would cost as much as the search.
#[pyfunction]
pub(super) fn nms_to_bytes<'py>(
    boxes: Object<'_, 'py>,
    scores: Object,
    idxs: Option<Object>,
    rotated: bool,
    settings: Settings,
) -> PyResult<Bound<'py, PyByteArray>> {
    let (py, (kind, options)) = (boxes.py(), parse(rotated, settings)?);
    let candidates = Candidates::borrow(boxes, scores, idxs)?;
    let (caller, boxes, scores, idxs) = candidates.views();
    let keep = caller.run(py, || operator::run(kind, boxes, scores, idxs, &options))?;
    PyByteArray::new_with(py, keep.len() * size_of::<i64>(), |bytes| {
        bytes.as_chunks_mut().0.iter_mut().zip(keep).for_each(|(bytes, kept)| *bytes = (kept as i64).to_ne_bytes());
        Ok(())
    })
}

/// Returns `allocate(count)`, filled with the kept indices.
#[pyfunction]
pub(super) fn nms<'py>(
    boxes: Object,
    scores: Object,
    idxs: Option<Object>,
    rotated: bool,
    settings: Settings,
    allocate: Object<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (kind, options) = parse(rotated, settings)?;
    let candidates = Candidates::borrow(boxes, scores, idxs)?;
    let (caller, boxes, scores, idxs) = candidates.views();
    indices::vector(allocate, &caller.run(allocate.py(), || Kept::of_boxes(kind, boxes, scores, idxs, &options))?)
}

/// Fills indices, labels and counts.
#[pyfunction]
pub(super) fn multiclass_nms(
    boxes: Object,
    scores: Object,
    settings: (f64, Option<f64>, bool, PyBackedStr, bool),
    outputs: [Bound<PyAny>; 3],
) -> PyResult<()> {
    let (py, boxes, scores) = (boxes.py(), Tensor::borrow("boxes", boxes)?, Tensor::borrow("scores", scores)?);
    let [indices, labels, counts] = outputs.each_ref().map(|output| Tensor::borrow("output", output));
    let (mut indices, mut labels, mut counts) = (indices?, labels?, counts?);
    let output = Detections { indices: indices.view_mut()?, labels: labels.view_mut()?, counts: counts.view_mut()? };
    let options = settings::multiclass_nms(settings)?;
    let (caller, boxes, scores) = (boxes.caller(), boxes.view(), scores.view());
    caller.run(py, || crate::multiclass_nms(boxes, scores, &options, output))
}

/// Returns `allocate(count)`, a pair of vectors, filled with the picked indices and their scores.
#[pyfunction]
pub(super) fn soft_nms<'py>(
    boxes: Object,
    scores: Object,
    idxs: Option<Object>,
    settings: (f64, f64, f64, String),
    allocate: Object<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let options = settings::soft_nms(settings)?;
    let candidates = Candidates::borrow(boxes, scores, idxs)?;
    let (caller, boxes, scores, idxs) = candidates.views();
    let mut interruption = Ok(());
    let picked = caller.run(allocate.py(), || {
        operator::soft::run_while(boxes, scores, idxs, &options, &mut || {
            interruption = Python::attach(|py| py.check_signals());
            interruption.is_ok()
        })
    })?;
    interruption?;
    let picked = picked.expect("only an interruption stops it");
    let results = allocate.call1((picked.len(),))?;
    // Indices are below 2³², and so exact in float64.
    let table = memory::collect(picked.into_iter().map(|(index, score)| [index as f64, score]))?;
    for column in 0..2 {
        fill(&results.get_item(column)?, View::new(table.as_flattened(), &[table.len(), 2])?.select(1, column))?;
    }
    Ok(results)
}

/// Returns `allocate(count)`, filled with the groups' boxes, scores and best members, and with each box's group.
#[pyfunction]
pub(super) fn merge_boxes<'py>(
    boxes: Object,
    scores: Object,
    idxs: Option<Object>,
    settings: (f64, PyBackedStr, PyBackedStr),
    allocate: Object<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let options = settings::merge_boxes(settings)?;
    let candidates = Candidates::borrow(boxes, scores, idxs)?;
    let (caller, boxes, scores, idxs) = candidates.views();
    let merged = caller.run(allocate.py(), || crate::merge_boxes(boxes, scores, idxs, &options))?;
    let (count, results) = (merged.keep.len(), allocate.call1((merged.keep.len(),))?);
    fill(&results.get_item(0)?, View::new(merged.boxes.as_flattened(), &[count, 4])?)?;
    fill(&results.get_item(1)?, View::new(&merged.scores, &[count])?)?;
    for (nth, indices) in [(2, merged.keep), (3, merged.groups)] {
        let indices = memory::collect(indices.into_iter().map(|index| index as i64))?;
        fill(&results.get_item(nth)?, View::new(&indices, &[indices.len()])?)?;
    }
    Ok(results)
}

/// Copies `values` into a result that Python has made on the CPU.
fn fill(result: Object, values: View) -> PyResult<()> {
    let mut target = Tensor::borrow("result", result)?;
    target.view().layout().expect_shape("result", values.shape())?;
    crate::device::common([("boxes", None), ("result", target.view().gpu())])?;
    copy(values, target.view_mut()?);
    Ok(())
}

#[pyfunction]
pub(super) fn check_nms_shapes(
    boxes: Vec<usize>,
    scores: Vec<usize>,
    idxs: Option<Vec<usize>>,
    rotated: bool,
) -> PyResult<()> {
    let (boxes, scores) = (Layout::of_shape("boxes", &boxes)?, Layout::of_shape("scores", &scores)?);
    let idxs = idxs.map(|idxs| Layout::of_shape("idxs", &idxs)).transpose()?;
    Ok(operator::check_shapes(kind(rotated), &boxes, &scores, idxs.as_ref())?)
}

#[pyfunction]
pub(super) fn multiclass_nms_shape(boxes: Vec<usize>, scores: Vec<usize>, max_output: usize) -> PyResult<[usize; 2]> {
    Ok(crate::multiclass_nms_output_shape(&boxes, &scores, max_output)?)
}
