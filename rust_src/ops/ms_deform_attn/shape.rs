//! The shapes that deformable attention takes and gives.

use super::MsDeformAttnOptions;
use crate::tensor::Layout;
use crate::{Error, Result, memory};

/// The part of a [`Plan`](super::Plan) that follows from shapes alone.
pub(super) struct Sizes {
    pub images: usize,
    pub pixels: usize,
    pub heads: usize,
    pub channels: usize,
    pub queries: usize,
    pub points: usize,
    pub level_points: Vec<usize>,
}

impl Sizes {
    pub fn new([value, shapes, locations, weights]: [&Layout; 4], options: &MsDeformAttnOptions) -> Result<Self> {
        let [images, pixels, heads, channels] = value.dims("value", "[B, S, heads, D]")?;
        if !(1..=i32::MAX as usize).contains(&pixels) {
            return Err(value.wrong_shape("value", "[B, S, heads, D] with S from 1 to 2^31 - 1"));
        }
        let levels = match *shapes.shape() {
            [levels, 2] if (1..=pixels).contains(&levels) => levels,
            _ => return Err(shapes.wrong_shape("spatial_shapes", &format!("[L, 2] for the {pixels} pixels of value"))),
        };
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
        weights.expect_shape("attention_weights", &expected[..expected.len() - 1])?;
        Ok(Self { images, pixels, heads, channels, queries, points, level_points })
    }

    pub fn output(&self) -> [usize; 3] {
        [self.images, self.queries, self.heads * self.channels]
    }
}
