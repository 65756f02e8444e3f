//! [`RleMasks`] for the Python class of that name, which brings its arguments into plain forms first.
//!
//! Short lists of numbers come and go as their bytes, and images as tensors.

use bytemuck::Pod;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList};

use super::operators::detached;
use super::tensor::Tensor;
use crate::declaration::arguments::Viewable;
use crate::ops::masks::bits::{iou, nms};
use crate::{
    CocoCounts, MaskIouOptions, MaskNmsOptions, OverlapMetric, PasteMasksOptions, ResizeMasksOptions, RleMasks, memory,
};

type Object<'py> = Bound<'py, PyAny>;
pub(super) type Bytes<'py> = Bound<'py, PyByteArray>;

#[pyclass(frozen, eq, module = "boxwood._native")]
#[derive(PartialEq)]
pub(super) struct Runs(pub RleMasks);

#[derive(FromPyObject)]
enum Counts<'py> {
    Compressed(Bound<'py, PyBytes>),
    Lengths(Vec<u32>),
}

fn optional(name: &'static str, object: Option<Object>) -> PyResult<Option<Tensor>> {
    object.map(|object| Tensor::borrow(name, &object)).transpose()
}

pub(super) fn to_bytes<'py, T: Pod>(py: Python<'py>, items: &[T]) -> PyResult<Bytes<'py>> {
    PyByteArray::new_with(py, size_of_val(items), |bytes| {
        bytes.copy_from_slice(bytemuck::cast_slice(items));
        Ok(())
    })
}

pub(super) fn to_int64<'py>(py: Python<'py>, numbers: impl ExactSizeIterator<Item = usize>) -> PyResult<Bytes<'py>> {
    to_bytes(py, &memory::collect(numbers.map(|number| number as i64))?)
}

#[pymethods]
impl Runs {
    #[staticmethod]
    fn from_dense(masks: Object, threshold: Option<f64>) -> PyResult<Self> {
        let tensor = Tensor::borrow("masks", &masks)?;
        let view = tensor.view();
        detached(&masks, || RleMasks::from_dense(view, threshold)).map(Self)
    }

    #[staticmethod]
    fn from_resized(
        masks: Object,
        clip: Option<Object>,
        size: [usize; 2],
        threshold: Option<f64>,
        via: Option<[usize; 2]>,
        window: Option<[usize; 4]>,
    ) -> PyResult<Self> {
        let (tensor, clip) = (Tensor::borrow("masks", &masks)?, optional("clip", clip)?);
        let options = ResizeMasksOptions::default();
        let options = threshold.map_or(options, |threshold| options.threshold(threshold));
        let options = via.map_or(options, |via| options.via(via));
        let options = window.map_or(options, |window| options.window(window));
        let (view, clip) = (tensor.view(), clip.as_ref().map(Tensor::view));
        detached(&masks, || RleMasks::from_resized(view, clip, size, &options)).map(Self)
    }

    #[staticmethod]
    fn from_pasted(
        masks: Object,
        boxes: Object,
        clip: Option<Object>,
        size: [usize; 2],
        threshold: f64,
        padding: &str,
    ) -> PyResult<Self> {
        let (tensor, boxes) = (Tensor::borrow("masks", &masks)?, Tensor::borrow("boxes", &boxes)?);
        let (clip, options) = (optional("clip", clip)?, PasteMasksOptions::default().threshold(threshold));
        let (view, boxes, clip) = (tensor.view(), boxes.view(), clip.as_ref().map(Tensor::view));
        detached(&masks, || RleMasks::from_pasted(view, boxes, clip, size, &options.padding(padding.parse()?)))
            .map(Self)
    }

    #[staticmethod]
    fn from_coco(py: Python, size: [usize; 2], records: Vec<Counts>) -> PyResult<Self> {
        let records = memory::collect(records.iter().map(|record| match record {
            Counts::Compressed(text) => CocoCounts::Compressed(text.as_bytes()),
            Counts::Lengths(lengths) => CocoCounts::Lengths(lengths),
        }))?;
        Ok(Self(py.detach(|| RleMasks::from_coco(size, &records))?))
    }

    #[staticmethod]
    fn concatenate(parts: Vec<Bound<Self>>) -> PyResult<Self> {
        Ok(Self(RleMasks::concatenate(&memory::collect(parts.iter().map(|part| &part.get().0))?)?))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn image_size(&self) -> (usize, usize) {
        self.0.image_size().into()
    }

    fn areas<'py>(&self, py: Python<'py>) -> PyResult<Bytes<'py>> {
        to_int64(py, self.0.areas())
    }

    fn select(&self, indices: Vec<usize>) -> PyResult<Self> {
        Ok(Self(self.0.select(&indices)?))
    }

    fn to_coco(&self, py: Python) -> PyResult<Vec<String>> {
        Ok(py.detach(|| self.0.to_coco())?)
    }

    fn to_lengths(&self, py: Python) -> PyResult<Vec<Vec<u32>>> {
        Ok(py.detach(|| self.0.to_lengths())?)
    }

    /// Lists within lists, with the bytes of each ring's int32s.
    fn to_polygons<'py>(&self, py: Python<'py>, tolerance: f64) -> PyResult<Vec<Vec<Bound<'py, PyList>>>> {
        let rings = |polygon: &crate::Polygon| {
            PyList::new(py, memory::try_collect(polygon.iter().map(|ring| to_bytes(py, ring)))?)
        };
        let masks = py.detach(|| self.0.to_polygons(tolerance))?;
        memory::try_collect(masks.iter().map(|polygons| memory::try_collect(polygons.iter().map(rings))))
    }

    fn placed(&self, py: Python, x: i64, y: i64, size: [usize; 2]) -> PyResult<Self> {
        Ok(Self(py.detach(|| self.0.placed(x, y, size))?))
    }

    fn united(&self, py: Python, groups: Vec<usize>) -> PyResult<Self> {
        Ok(Self(py.detach(|| self.0.united(&groups))?))
    }

    fn without_small_regions(&self, py: Python, islands: usize, holes: usize) -> PyResult<Self> {
        Ok(Self(py.detach(|| self.0.without_small_regions(islands, holes))?))
    }

    /// `zeros` is a new array of bool.
    fn write_dense(&self, zeros: Object) -> PyResult<()> {
        let mut tensor = Tensor::borrow("output", &zeros)?;
        let (output, [height, width]) = (tensor.view_mut()?, self.0.image_size());
        output.layout().expect_shape("output", &[self.0.len(), height, width])?;
        detached(&zeros, || self.0.write_dense(output))
    }

    /// `allocate` makes a new array like the image, in row-major order.
    fn draw<'py>(
        &self,
        image: Object<'py>,
        colors: &[u8],
        alpha: f64,
        in_order: bool,
        allocate: Object<'py>,
    ) -> PyResult<Object<'py>> {
        let (source, colors) = (Tensor::borrow("image", &image)?, colors.as_chunks().0);
        let source = source.view();
        self.0.check_drawing(source, colors, alpha)?;
        let result = allocate.call0()?;
        let mut tensor = Tensor::borrow("output", &result)?;
        let output = tensor.view_mut()?;
        output.layout().expect_shape("output", source.shape())?;
        let write = if in_order { RleMasks::write_drawing } else { RleMasks::write_overlay };
        detached(&image, || write(&self.0, source, colors, alpha, output))?;
        Ok(result)
    }

    fn boxes<'py>(&self, py: Python<'py>) -> PyResult<Bytes<'py>> {
        to_bytes(py, &py.detach(|| self.0.boxes())?)
    }

    fn iou<'py>(&self, py: Python<'py>, others: &Self, metric: &str) -> PyResult<Bytes<'py>> {
        let options = MaskIouOptions::default().metric(OverlapMetric::parse_among(metric, iou::METRICS)?);
        to_bytes(py, py.detach(|| self.0.iou(&others.0, &options))?.as_slice())
    }

    fn nms<'py>(
        &self,
        scores: Object<'py>,
        idxs: Option<Object>,
        threshold: f64,
        metric: &str,
    ) -> PyResult<Bytes<'py>> {
        let options = MaskNmsOptions::new(threshold).metric(OverlapMetric::parse_among(metric, nms::METRICS)?);
        let (tensor, idxs) = (Tensor::borrow("scores", &scores)?, optional("idxs", idxs)?);
        let (view, idxs) = (tensor.view(), idxs.as_ref().map(Tensor::view));
        to_int64(scores.py(), detached(&scores, || self.0.nms(view, idxs, &options))?.into_iter())
    }
}
