//! Checks the arguments of deformable attention.

use super::{MsDeformAttnInputs, MsDeformAttnOptions};
use crate::cpu::copy::RowMajor;
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View, memory};

pub(super) struct Plan {
    pub images: usize,
    /// Of all levels together. From 1 to `i32::MAX`.
    pub pixels: usize,
    pub heads: usize,
    pub channels: usize,
    pub queries: usize,
    /// Of all levels together.
    pub points: usize,
    pub level_points: Vec<usize>,
    /// Each level's height and width. Empty if they are on a GPU, where reading them would mean waiting.
    pub shapes: Vec<[usize; 2]>,
    /// What the value is read as: float64 if any input is, else its own dtype.
    pub storage: DType,
}

impl Plan {
    /// Whether a head is worth a dense copy. In place, its pixels fall into few of the caches' sets.
    pub fn rereads_pixels(&self) -> bool {
        self.queries * self.points / 4 > self.pixels
    }

    /// `result` is the output or its gradient, with its name.
    pub fn new(
        inputs: &MsDeformAttnInputs,
        options: &MsDeformAttnOptions,
        result: (&'static str, &Layout),
    ) -> Result<Self> {
        let (value, locations) = (inputs.value.layout(), inputs.sampling_locations.layout());
        let [images, pixels, heads, channels] = value.dims("value", "[B, S, heads, D]")?;
        if !(1..=i32::MAX as usize).contains(&pixels) {
            return Err(value.wrong_shape("value", "[B, S, heads, D] with S from 1 to 2^31 - 1"));
        }
        for (name, view) in inputs.floats() {
            view.layout().expect_float(name)?;
        }
        let shapes = inputs.spatial_shapes.layout();
        let levels = match *shapes.shape() {
            [levels, 2] if (1..=pixels).contains(&levels) => levels,
            _ => return Err(shapes.wrong_shape("spatial_shapes", &format!("[L, 2] for the {pixels} pixels of value"))),
        };
        if shapes.dtype.is_float() {
            return Err(Error::input("spatial_shapes", "integers", shapes.dtype.name()));
        }

        let level_points = match &options.points_per_level {
            Some(counts) if counts.len() == levels => counts.clone(),
            Some(counts) => {
                let expected = format!("a number for each of the {levels} levels in spatial_shapes");
                return Err(Error::input("points_per_level", expected, format!("{counts:?}")));
            }
            None => memory::filled(locations.shape().get(4).copied().unwrap_or(0), levels)?,
        };
        let points = level_points.iter().fold(0, |total: usize, &count| total.saturating_add(count));
        let queries = locations.shape().get(1).copied().unwrap_or(0);
        let (expected, names) = match options.points_per_level {
            Some(_) => (&[images, queries, heads, points, 2][..], "sum(points_per_level)"),
            None => (&[images, queries, heads, levels, level_points[0], 2][..], "levels in spatial_shapes, P"),
        };
        if locations.shape() != expected {
            let expected = format!("[B of value, Q, heads of value, {names}, 2], here {expected:?}");
            return Err(locations.wrong_shape("sampling_locations", &expected));
        }
        inputs.attention_weights.layout().expect_shape("attention_weights", &expected[..expected.len() - 1])?;
        result.1.expect_shape(result.0, &[images, queries, heads * channels])?;
        result.1.expect_float(result.0)?;

        let is_on_gpu = inputs.spatial_shapes.gpu().is_some();
        let shapes = if is_on_gpu { Vec::new() } else { read_shapes(inputs.spatial_shapes, pixels)? };
        let is_double = inputs.floats().iter().any(|(_, view)| view.dtype() == DType::F64);
        let storage = if is_double { DType::F64 } else { value.dtype };
        Ok(Self { images, pixels, heads, channels, queries, points, level_points, shapes, storage })
    }
}

fn read_shapes(spatial_shapes: View, pixels: usize) -> Result<Vec<[usize; 2]>> {
    let sides = RowMajor::<f64>::of(spatial_shapes)?;
    let shapes = sides.as_chunks::<2>().0;
    if let Some([height, width]) = shapes.iter().find(|[height, width]| height.min(*width) < 1.0) {
        return Err(Error::input("spatial_shapes", "sides of 1 or more", format!("{height} x {width}")));
    }
    let total: f64 = shapes.iter().map(|[height, width]| height * width).sum();
    if total != pixels as f64 {
        let expected = format!("levels that add up to the {pixels} pixels of value");
        return Err(Error::input("spatial_shapes", expected, total));
    }
    memory::collect(shapes.iter().map(|shape| shape.map(|side| side as usize)))
}
