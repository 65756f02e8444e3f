//! The checks that all RoI operators share, and the entry points of those that are linear in the features.

use super::position_sensitive;
use super::rotated::cpu::Lattices;
use super::schedule::pooling;
use crate::cpu::copy::RowMajor;
use crate::device::{self, return_on_gpu};
use crate::dtype::DType;
use crate::ops::roi::bins::{BinRule, Sampling};
use crate::ops::roi::direct::Direct;
use crate::ops::roi::pyramid::Pyramid;
use crate::ops::roi::regions::{Level, Plan, Roi, RoiSet};
use crate::ops::roi::weights::Weights;
use crate::real::{Real, with_real};
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut, memory};

const MAX_SAMPLING_RATIO: u32 = 65_536;
/// Rotated sampling is not separable, so its cost is the square of this.
const MAX_ROTATED_SAMPLING_RATIO: u32 = 256;

/// What sets one RoI operator, with its settings, apart from the others.
pub(super) struct Operator<'a> {
    pub rule: BinRule,
    /// One for each map.
    pub scales: &'a [f64],
    /// Whether each bin reads channels of its own.
    pub position_sensitive: bool,
    pub rotated: bool,
    pub pyramid: Option<Pyramid>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forward,
    Backward,
}

impl<'a> Operator<'a> {
    pub fn new(rule: BinRule, scale: &'a f64) -> Self {
        Self { rule, scales: std::slice::from_ref(scale), position_sensitive: false, rotated: false, pyramid: None }
    }

    pub fn forward(&self, maps: &[View], boxes: View, output: ViewMut) -> Result<()> {
        let layouts: Vec<_> = maps.iter().map(|map| *map.layout()).collect();
        let plan = self.plan(Direction::Forward, &layouts, boxes.layout(), output.layout())?;
        let named = maps.iter().map(|map| (self.names(Direction::Forward).0, map.gpu()));
        let gpu = device::common(named.chain([("boxes", boxes.gpu()), ("output", output.gpu())]))?;
        return_on_gpu!(gpu => match self.rotated {
            true => super::rotated::cuda::forward(gpu, &plan, maps[0], boxes, output),
            false => crate::ops::roi::cuda::forward(gpu, &plan, maps, boxes, output, None),
        });
        with_real!([plan.sum_dtype], F => self.forward_on_cpu::<F>(&plan.read(boxes)?, maps, output))
    }

    fn forward_on_cpu<F: Real>(&self, set: &RoiSet, maps: &[View], output: ViewMut) -> Result<()> {
        let channels = output.shape()[1];
        if output.layout().len() == 0 {
            Ok(())
        } else if self.rotated {
            pooling::forward::<F>(set, &Lattices::new(set, channels)?, maps, output)
        } else if let Some(direct) = Direct::for_forward::<F>(set, maps, channels) {
            direct.forward::<F>(maps, output)
        } else if self.position_sensitive {
            position_sensitive::forward::<F>(set, maps[0], output)
        } else {
            pooling::forward::<F>(set, &Weights::new(set)?, maps, output)
        }
    }

    pub fn backward(&self, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        let layouts: Vec<_> = grad_maps.iter().map(|map| *map.layout()).collect();
        let plan = self.plan(Direction::Backward, &layouts, boxes.layout(), grad_output.layout())?;
        let named = grad_maps.iter().map(|map| (self.names(Direction::Backward).0, map.gpu()));
        let gpu =
            device::common([("grad_output", grad_output.gpu()), ("boxes", boxes.gpu())].into_iter().chain(named))?;
        return_on_gpu!(gpu => match self.rotated {
            true => super::rotated::cuda::backward(gpu, &plan, grad_output, boxes, { grad_maps }.remove(0)),
            false => crate::ops::roi::cuda::backward(gpu, &plan, grad_output, boxes, None, grad_maps),
        });
        with_real!([plan.sum_dtype], F => self.backward_on_cpu::<F>(&plan.read(boxes)?, grad_output, grad_maps))
    }

    fn backward_on_cpu<F: Real>(&self, set: &RoiSet, grad_output: View, mut grad_maps: Vec<ViewMut>) -> Result<()> {
        let channels = grad_output.shape()[1];
        if grad_maps[0].layout().len() == 0 {
            Ok(())
        } else if self.rotated {
            pooling::backward::<F>(set, &Lattices::new(set, channels)?, grad_output, grad_maps)
        } else if let Some(direct) = Direct::for_backward::<F>(set, &grad_maps, channels) {
            direct.backward::<F>(grad_output, grad_maps)
        } else if self.position_sensitive {
            position_sensitive::backward::<F>(set, grad_output, grad_maps.remove(0))
        } else {
            pooling::backward::<F>(set, &Weights::new(set)?, grad_output, grad_maps)
        }
    }

    /// Checks maps `[N, C, H, W]`, a table of boxes and a pooled tensor `[K, C, rows, columns]`. Going backward, the maps
    /// and the pooled tensor are gradients.
    pub fn plan(&self, direction: Direction, maps: &[Layout], boxes: &Layout, pooled: &Layout) -> Result<Plan> {
        let (maps_name, pooled_name) = self.names(direction);
        let Some(first) = maps.first() else { return Err(Error::input(maps_name, "at least one map", "none")) };
        let [images, channels, ..] = first.dims::<4>(maps_name, "[N, C, H, W]")?;
        self.check_settings(maps.len())?;
        let mut levels = Vec::new();
        for (map, &scale) in maps.iter().zip(self.scales) {
            map.expect_float(maps_name)?;
            let size = match *map.shape() {
                [n, c, height, width] if (n, c) == (images, channels) => [height, width],
                _ => return Err(map.wrong_shape(maps_name, &format!("[{images}, {channels}, H, W] at every level"))),
            };
            if size.iter().any(|&side| side == 0 || side > i32::MAX as usize) {
                return Err(map.wrong_shape(maps_name, "[N, C, H, W] with H and W from 1 to 2^31 - 1"));
            }
            levels.push(Level { size, scale });
        }

        let count = boxes.rows("boxes", "K", 5 + usize::from(self.rotated))?;
        pooled.expect_float(pooled_name)?;
        let [.., rows, columns] = pooled.dims::<4>(pooled_name, "[K, C, rows, columns]")?;
        if rows.min(columns) == 0 {
            return Err(pooled.wrong_shape(pooled_name, "[K, C, rows, columns] with at least one row and column"));
        }
        let parts = if self.position_sensitive { rows * columns } else { 1 };
        if !channels.is_multiple_of(parts) {
            return Err(Error::input(maps_name, format!("a multiple of {rows} x {columns} channels"), channels));
        }
        pooled.expect_shape(pooled_name, &[count, channels / parts, rows, columns])?;

        let wide_sums = maps.iter().chain([pooled]).any(|layout| layout.dtype == DType::F64);
        let wide_boxes = boxes.dtype == DType::F64;
        let has_long_sums = self.rotated && direction == Direction::Backward && self.crowds_pixels(first, pooled);
        Ok(Plan {
            rule: self.rule,
            images,
            levels,
            bins: [rows, columns],
            parts,
            sum_dtype: if wide_sums || has_long_sums { DType::F64 } else { DType::F32 },
            // Whole edges are a matter of rounding, so the features' dtype must have no say in them.
            double: wide_boxes || (wide_sums && matches!(self.rule, BinRule::Sampled(_))),
            limits: self.pyramid.map(|pyramid| pyramid.limits(self.scales, wide_boxes)),
        })
    }

    /// Whether a pixel of the average map gets so many samples that adding them one by one in float32 is not accurate.
    fn crowds_pixels(&self, map: &Layout, pooled: &Layout) -> bool {
        const MOST_SAMPLES: usize = 192;
        let ratio = if let BinRule::Sampled(sampling) = self.rule { sampling.ratio.max(1) as usize } else { 1 };
        pooled.len().saturating_mul(ratio * ratio) / MOST_SAMPLES > map.len()
    }

    /// What errors call the maps and the pooled tensor.
    fn names(&self, direction: Direction) -> (&'static str, &'static str) {
        match (direction, self.pyramid) {
            (Direction::Forward, None) => ("input", "output"),
            (Direction::Forward, Some(_)) => ("features", "output"),
            (Direction::Backward, None) => ("grad_input", "grad_output"),
            (Direction::Backward, Some(_)) => ("grad_features", "grad_output"),
        }
    }

    fn check_settings(&self, maps: usize) -> Result<()> {
        let most = if self.rotated { MAX_ROTATED_SAMPLING_RATIO } else { MAX_SAMPLING_RATIO };
        if let BinRule::Sampled(Sampling { ratio, .. }) = self.rule
            && ratio > most
        {
            return Err(Error::input("sampling_ratio", format!("at most {most}"), ratio));
        }
        let is_positive = |scale: &f64| *scale > 0.0 && scale.is_finite();
        let scales = self.scales;
        match self.pyramid {
            None if !scales[0].is_finite() => Err(Error::input("spatial_scale", "a finite number", scales[0])),
            Some(_)
                if scales.len() != maps || !scales.iter().all(is_positive) || !scales.is_sorted_by(|a, b| a >= b) =>
            {
                let expected = format!("a positive number for each of the {maps} features, largest first");
                Err(Error::input("spatial_scales", expected, format!("{scales:?}")))
            }
            Some(Pyramid { canonical_scale, .. }) if !is_positive(&canonical_scale) => {
                Err(Error::input("canonical_scale", "a positive number", canonical_scale))
            }
            _ => Ok(()),
        }
    }
}

impl Plan {
    /// Reads and checks the boxes that this plan was made for.
    pub fn read(&self, boxes: View) -> Result<RoiSet> {
        let &Self { rule, images, bins, double, .. } = self;
        let rows = RowMajor::<f64>::of(boxes)?;
        let mut rois = memory::with_capacity(boxes.shape()[0])?;
        for (row, numbers) in rows.chunks_exact(boxes.shape()[1]).enumerate() {
            let (image, corners) = (numbers[0], [numbers[1], numbers[2], numbers[3], numbers[4]]);
            if !(0.0..images as f64).contains(&image) {
                let expected = format!("an image index of at least 0 and below {images}");
                return Err(Error::input("boxes", expected, format!("{image} in row {row}")));
            }
            let level = self.limits.as_ref().map_or(0, |limits| limits.level(corners));
            let corners = Some(corners).filter(|_| numbers.iter().all(|number| number.is_finite()));
            rois.push(Roi { level, image: image as usize, corners, degrees: numbers.get(5).copied().unwrap_or(0.0) });
        }
        Ok(RoiSet { rois, rule, levels: self.levels.clone(), bins, double })
    }
}

/// Defines the options of an operator that always samples as an aligned RoIAlign does.
macro_rules! aligned_options {
    ($(#[$doc:meta])* $name:ident, $flag:ident) => {
        $(#[$doc])*
        ///
        /// The default is a scale of 1 and adaptive sampling.
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub struct $name($crate::RoiAlignOptions);

        impl Default for $name {
            fn default() -> Self {
                Self($crate::RoiAlignOptions::default().aligned(true))
            }
        }

        impl $name {
            /// As [`RoiAlignOptions::spatial_scale`](crate::RoiAlignOptions::spatial_scale).
            #[must_use]
            pub fn spatial_scale(self, spatial_scale: f64) -> Self {
                Self(self.0.spatial_scale(spatial_scale))
            }

            /// As [`RoiAlignOptions::sampling_ratio`](crate::RoiAlignOptions::sampling_ratio).
            #[must_use]
            pub fn sampling_ratio(self, sampling_ratio: u32) -> Self {
                Self(self.0.sampling_ratio(sampling_ratio))
            }

            fn operator(&self) -> $crate::ops::roi::plan::Operator<'_> {
                $crate::ops::roi::plan::Operator { $flag: true, ..self.0.operator() }
            }
        }
    };
}
pub(super) use aligned_options;
