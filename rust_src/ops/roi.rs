//! The checks that all RoI operators share.

use crate::cpu::copy::RowMajor;
use crate::dtype::DType;
use crate::geometry::bins::Sampling;
use crate::geometry::roi::{Level, Roi, RoiSet};
use crate::tensor::Layout;
use crate::{Error, Result, View, memory};

const MAX_SAMPLING_RATIO: u32 = 65_536;

pub(super) fn sampling(ratio: u32, aligned: bool) -> Result<Sampling> {
    if ratio > MAX_SAMPLING_RATIO {
        return Err(Error::input("sampling_ratio", format!("at most {MAX_SAMPLING_RATIO}"), ratio));
    }
    Ok(Sampling { ratio, aligned })
}

/// What the caller calls the feature maps (or their gradients), their scales, and the pooled tensor.
#[derive(Clone, Copy)]
pub(super) struct Names {
    pub maps: &'static str,
    pub scales: &'static str,
    pub pooled: &'static str,
}

impl Names {
    pub const FORWARD: Self = Self { maps: "input", scales: "spatial_scale", pooled: "output" };
    pub const BACKWARD: Self = Self { maps: "grad_input", scales: "spatial_scale", pooled: "grad_output" };
}

/// Checked shapes: maps `[N, C, H, W]`, boxes `[K, 5]` and a pooled tensor `[K, C, rows, columns]`.
pub(super) struct Plan {
    images: usize,
    levels: Vec<Level>,
    bins: [usize; 2],
    /// Whether sums are float64.
    pub sum_dtype: DType,
    /// Whether bins are placed in float64.
    double: bool,
}

impl Plan {
    pub fn new(names: Names, maps: &[(Layout, f64)], boxes: &Layout, pooled: &Layout) -> Result<Self> {
        let Some((first, _)) = maps.first() else { return Err(Error::input(names.maps, "at least one map", "none")) };
        let [images, channels, ..] = first.dims::<4>(names.maps, "[N, C, H, W]")?;
        let mut levels = Vec::new();
        for &(ref map, scale) in maps {
            map.expect_float(names.maps)?;
            let size = match *map.shape() {
                [n, c, height, width] if (n, c) == (images, channels) => [height, width],
                _ => return Err(map.wrong_shape(names.maps, &format!("[{images}, {channels}, H, W] at every level"))),
            };
            if size.iter().any(|&side| side == 0 || side > i32::MAX as usize) {
                return Err(map.wrong_shape(names.maps, "[N, C, H, W] with H and W from 1 to 2^31 - 1"));
            }
            if !scale.is_finite() {
                return Err(Error::input(names.scales, "a finite number", scale));
            }
            levels.push(Level { size, scale });
        }
        let [count, 5] = *boxes.shape() else { return Err(boxes.wrong_shape("boxes", "[K, 5]")) };
        pooled.expect_float(names.pooled)?;
        let bins = match *pooled.shape() {
            [k, c, rows, columns] if (k, c) == (count, channels) && rows.min(columns) > 0 => [rows, columns],
            _ => return Err(pooled.wrong_shape(names.pooled, &format!("[{count}, {channels}, 1 or more, 1 or more]"))),
        };
        let wide_sums = maps.iter().map(|map| &map.0).chain([pooled]).any(|layout| layout.dtype == DType::F64);
        let sum_dtype = if wide_sums { DType::F64 } else { DType::F32 };
        Ok(Self { images, levels, bins, sum_dtype, double: wide_sums || boxes.dtype == DType::F64 })
    }

    /// Reads the boxes that this plan was made for, and puts them all on the first level.
    pub fn read(self, boxes: View) -> Result<RoiSet> {
        let Self { images, levels, bins, double, .. } = self;
        let rows = RowMajor::<f64>::of(boxes)?;
        let mut rois = memory::with_capacity(boxes.shape()[0])?;
        for (row, &[image, corners @ ..]) in rows.as_chunks::<5>().0.iter().enumerate() {
            if !(0.0..images as f64).contains(&image) {
                let expected = format!("an image index of at least 0 and below {images}");
                return Err(Error::input("boxes", expected, format!("{image} in row {row}")));
            }
            let corners = Some(corners).filter(|corners| corners.iter().all(|corner| corner.is_finite()));
            rois.push(Roi { level: 0, image: image as usize, corners });
        }
        Ok(RoiSet { rois, levels, bins, double })
    }
}
