//! RoI max pooling.

mod cpu;
mod direct;
mod planar;
mod source;

use super::bins::BinRule;
#[cfg(feature = "cuda")]
use super::cuda;
use super::plan::Plan;
use super::regions::Upright;
use super::route::{self, Job, Route};
use super::shape;
use super::variant::{Direction, Variant};
use crate::device::{self, return_on_gpu};
use crate::dtype::DType;
use crate::real::with_real;
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut, memory};

/// The settings of [`roi_pool`] and [`ps_roi_pool`](crate::ps_roi_pool). The default is a scale of 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RoiPoolOptions {
    spatial_scale: f64,
}

impl Default for RoiPoolOptions {
    fn default() -> Self {
        Self { spatial_scale: 1.0 }
    }
}

impl RoiPoolOptions {
    /// The factor from box coordinates to the map's pixels.
    #[must_use]
    pub fn spatial_scale(self, spatial_scale: f64) -> Self {
        Self { spatial_scale }
    }

    fn plan(
        &self,
        direction: Direction,
        map: &Layout,
        boxes: &Layout,
        pooled: &Layout,
        argmax: Option<&Layout>,
    ) -> Result<Plan> {
        let plan = Plan::new(self, direction, &[*map], boxes, pooled)?;
        if let Some(argmax) = argmax {
            argmax.expect_shape("argmax", pooled.shape())?;
            argmax.expect_dtype("argmax", DType::I32)?;
            expect_room_in_argmax(direction.names::<Self>().0, map.shape())?;
        }
        Ok(plan)
    }
}

/// An argmax holds the places of pixels in an `[N, C, H, W]` as int32.
pub(super) fn expect_room_in_argmax(name: &'static str, map: &[usize]) -> Result<()> {
    if memory::product(&map[2..]) <= i32::MAX as usize {
        return Ok(());
    }
    Err(Error::input(name, "shape [N, C, H, W] with fewer than 2^31 pixels, to have an argmax", format!("{map:?}")))
}

impl Variant for RoiPoolOptions {
    type Region = Upright;

    fn rule(&self) -> BinRule {
        BinRule::Max
    }

    fn scales(&self) -> &[f64] {
        std::slice::from_ref(&self.spatial_scale)
    }
}

/// Cuts each box into bins of whole pixels, and gives each bin its maximum.
///
/// Shapes are as for [`roi_align`](crate::roi_align). NaN is skipped, and an empty bin is 0. `argmax`, which only
/// backward needs, has the output's shape and gets each bin's first maximum as an `i32`: `row * W + column`, or -1.
///
/// ```
/// use boxwood::{RoiPoolOptions, View, ViewMut, roi_pool};
///
/// let map = [1.0f32, 7.0, 3.0, 4.0];
/// let (mut maximum, mut argmax) = ([0.0f32], [0i32]);
/// roi_pool(
///     View::new(&map, &[1, 1, 2, 2])?,
///     View::new(&[0.0f32, 0.0, 0.0, 1.0, 1.0], &[1, 5])?,
///     &RoiPoolOptions::default(),
///     ViewMut::new(&mut maximum, &[1, 1, 1, 1])?,
///     Some(ViewMut::new(&mut argmax, &[1, 1, 1, 1])?),
/// )?;
/// assert_eq!((maximum, argmax), ([7.0], [1]));
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn roi_pool(
    input: View,
    boxes: View,
    options: &RoiPoolOptions,
    output: ViewMut,
    argmax: Option<ViewMut>,
) -> Result<()> {
    let argmax_layout = argmax.as_ref().map(ViewMut::layout);
    let plan = options.plan(Direction::Forward, input.layout(), boxes.layout(), output.layout(), argmax_layout)?;
    let tensors = [("input", input.gpu()), ("boxes", boxes.gpu()), ("output", output.gpu())];
    let gpu = device::common(tensors.into_iter().chain(argmax.as_ref().map(|argmax| ("argmax", argmax.gpu()))))?;
    return_on_gpu!(gpu => cuda::forward(gpu, "roi_max", &plan, &[input], boxes, output, argmax));
    let set = plan.read(boxes)?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    with_real!([plan.sum_dtype], F => {
        let order = route::choose(&Job::forward::<F>(&set, &[input], output.shape()[1]), &[]).order();
        cpu::forward::<F>(&set, order, input, output, argmax)
    })
}

/// Overwrites `grad_input` with the gradient of [`roi_pool`]'s input, given that of its output and its `argmax`.
pub fn roi_pool_backward(
    grad_output: View,
    boxes: View,
    argmax: View,
    options: &RoiPoolOptions,
    grad_input: ViewMut,
) -> Result<()> {
    let argmax_layout = Some(argmax.layout());
    let plan =
        options.plan(Direction::Backward, grad_input.layout(), boxes.layout(), grad_output.layout(), argmax_layout)?;
    let gpu = device::common([
        ("grad_output", grad_output.gpu()),
        ("boxes", boxes.gpu()),
        ("argmax", argmax.gpu()),
        ("grad_input", grad_input.gpu()),
    ])?;
    return_on_gpu!(gpu => {
        super::cuda_scatter::scatter(gpu, &plan, grad_output, boxes, Some(argmax), grad_input)
    });
    let set = plan.read(boxes)?;
    if grad_input.layout().len() == 0 {
        return Ok(());
    }
    let (is_even, maps) = (direct::has_even_pixels(grad_input.layout()), [grad_input]);
    with_real!([plan.sum_dtype], F => {
        let job = Job::backward::<F>(&set, &maps, grad_output.shape()[1]).of_maxima(is_even);
        let [grad_input] = maps;
        match route::choose(&job, &[Route::Direct]) {
            Route::Direct => direct::backward::<F>(&set, grad_output, argmax, grad_input),
            route => cpu::backward::<F>(&set, route.order(), grad_output, argmax, grad_input),
        }
    })
}

/// The shape of [`roi_pool`]'s output for arguments of these shapes, and `output_size` bins down and across.
///
/// ```
/// assert_eq!(boxwood::roi_pool_output_shape(&[2, 256, 50, 68], &[100, 5], [7, 7])?, [100, 256, 7, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn roi_pool_output_shape(input: &[usize], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    shape::of_output::<RoiPoolOptions>(&[input], boxes, output_size)
}
