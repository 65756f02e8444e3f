//! Checks the arguments of deformable attention.

use std::ops::Range;

use super::shape::Sizes;
use super::{MsDeformAttnInputs, MsDeformAttnOptions};
use crate::cpu::bilinear::LARGEST_FLOAT32_SIDE;
use crate::cpu::bilinear::OCTET;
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
    /// What the value is read as: float64 if any input is or the CPU meets a vast side, else its own dtype.
    pub storage: DType,
}

impl Plan {
    /// A head's channels, padded to whole octets.
    pub fn depth(&self) -> usize {
        self.channels.next_multiple_of(OCTET)
    }

    /// Which of a head's points are on these `levels`.
    pub fn points_of(&self, levels: Range<usize>) -> Range<usize> {
        self.level_points[..levels.start].iter().sum()..self.level_points[..levels.end].iter().sum()
    }

    /// Whether a head is worth a dense copy. In place, its pixels fall into few of the caches' sets.
    pub fn rereads_pixels(&self) -> bool {
        self.queries * self.points / 4 > self.pixels
    }

    /// Whether samples touch so little of a head that nothing should be done for each of its pixels.
    pub fn reads_few_pixels(&self) -> bool {
        (self.queries * self.points).saturating_mul(16) < self.pixels
    }

    /// `result` is the output or its gradient, with its name.
    pub fn new(
        inputs: &MsDeformAttnInputs,
        options: &MsDeformAttnOptions,
        result: (&'static str, &Layout),
    ) -> Result<Self> {
        let (value, shapes) = (inputs.value.layout(), inputs.spatial_shapes.layout());
        let sizes = Sizes::new(
            [value, shapes, inputs.sampling_locations.layout(), inputs.attention_weights.layout()],
            options,
        )?;
        for (name, view) in inputs.floats() {
            view.layout().expect_float(name)?;
        }
        if shapes.dtype.is_float() {
            return Err(Error::input("spatial_shapes", "integers", shapes.dtype.name()));
        }
        result.1.expect_shape(result.0, &sizes.output())?;
        let Sizes { images, pixels, heads, channels, queries, points, level_points } = sizes;
        result.1.expect_float(result.0)?;

        let is_on_gpu = inputs.spatial_shapes.gpu().is_some();
        let shapes = if is_on_gpu { Vec::new() } else { read_shapes(inputs.spatial_shapes, pixels)? };
        let is_vast =
            inputs.value.gpu().is_none() && shapes.as_flattened().iter().any(|&side| side > LARGEST_FLOAT32_SIDE);
        let is_double = is_vast || inputs.floats().iter().any(|(_, view)| view.dtype() == DType::F64);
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
