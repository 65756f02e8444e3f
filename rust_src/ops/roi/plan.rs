//! Checks a call of any RoI operator, and reads its boxes.

use super::bins::{BinRule, Sampling};
use super::pyramid::AreaLimits;
use super::regions::{Level, Region, Roi, RoiSet};
use super::shape;
use super::variant::{Direction, Variant};
use crate::cpu::copy::RowMajor;
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View, memory};

/// The checked shapes and settings of a call.
pub(super) struct Plan {
    pub rule: BinRule,
    pub images: usize,
    pub levels: Vec<Level>,
    pub bins: [usize; 2],
    /// 1, or the number of bins if each reads channels of its own.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub parts: usize,
    pub sum_dtype: DType,
    /// Whether bins are placed in float64.
    pub double: bool,
    pub limits: Option<AreaLimits>,
}

impl Plan {
    /// Checks maps `[N, C, H, W]`, a table of boxes and a pooled tensor `[K, C, rows, columns]`. Going backward, the maps
    /// and the pooled tensor are gradients.
    pub fn new<V: Variant>(
        variant: &V,
        direction: Direction,
        maps: &[Layout],
        boxes: &Layout,
        pooled: &Layout,
    ) -> Result<Self> {
        let ((maps_name, pooled_name), rule) = (direction.names::<V>(), variant.rule());
        let counts = shape::check_inputs::<V>(maps_name, maps, boxes)?;
        let most_ratio = if rule.sampling().takes_large_ratios { V::MOST_LARGE_RATIO } else { Sampling::MOST_RATIO };
        if rule.ratio() > most_ratio {
            return Err(Error::input("sampling_ratio", format!("at most {most_ratio}"), rule.ratio()));
        }
        variant.check_scales(maps.len())?;
        maps.iter().try_for_each(|map| map.expect_float(maps_name))?;
        pooled.expect_float(pooled_name)?;
        let [_, _, bins @ ..] = pooled.dims::<4>(pooled_name, "[K, C, rows, columns]")?;
        if bins.contains(&0) {
            return Err(pooled.wrong_shape(pooled_name, "[K, C, rows, columns] with at least one row and column"));
        }
        pooled.expect_shape(pooled_name, &shape::pooled::<V>(maps_name, counts, bins)?)?;

        let wide_sums = maps.iter().chain([pooled]).any(|layout| layout.dtype == DType::F64);
        let wide_boxes = boxes.dtype == DType::F64;
        let has_long_sums = direction == Direction::Backward && variant.has_long_gradient_sums(&maps[0], pooled);
        let level = |(map, &scale): (&Layout, &f64)| Level { size: [map.shape()[2], map.shape()[3]], scale };
        Ok(Self {
            rule,
            images: maps[0].shape()[0],
            levels: maps.iter().zip(variant.scales()).map(level).collect(),
            bins,
            parts: V::parts(bins),
            sum_dtype: if wide_sums || has_long_sums { DType::F64 } else { DType::F32 },
            // Whole edges are a matter of rounding, so the features' dtype must have no say in them.
            double: wide_boxes || (wide_sums && matches!(rule, BinRule::Sampled(_))),
            limits: variant.pyramid().map(|pyramid| pyramid.limits(variant.scales(), wide_boxes)),
        })
    }

    /// Reads and checks the boxes that this plan was made for. If their rows have no image index, it is 0.
    pub fn read<R: Region>(&self, boxes: View) -> Result<RoiSet<R>> {
        let &Self { rule, images, bins, double, .. } = self;
        let rows = RowMajor::<f64>::of(boxes)?;
        let mut rois = memory::with_capacity(boxes.shape()[0])?;
        for (row, numbers) in rows.chunks_exact(boxes.shape()[1]).enumerate() {
            let (index, own) = numbers.split_at(numbers.len() - R::NUMBERS);
            let (image, region) = (index.first().copied().unwrap_or(0.0), R::new(own));
            if !(0.0..images as f64).contains(&image) || image as i64 as f64 != image {
                let expected =
                    format!("an image index first in each row, a whole number of at least 0 and below {images}");
                return Err(Error::input("boxes", expected, format!("{image} in row {row}")));
            }
            let level = self.limits.as_ref().map_or(0, |limits| limits.level(&region));
            let region = numbers.iter().all(|number| number.is_finite()).then_some(region);
            rois.push(Roi { level, image: image as usize, region });
        }
        Ok(RoiSet { rois, rule, levels: self.levels.clone(), bins, double })
    }
}
