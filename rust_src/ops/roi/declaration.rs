//! The RoI operators, as front ends see them.

use super::align::multi_scale::{self, MultiScaleRoiAlignOptions};
use super::align::{self, RoiAlignOptions};
use super::bins::Sampling;
use super::crop::letterbox::LetterboxOptions;
use super::crop::{self, CropBoxesOptions};
use super::pool::{self, RoiPoolOptions};
use super::position_sensitive::align::{self as ps_align, PsRoiAlignOptions};
use super::position_sensitive::pool as ps_pool;
use super::rotated::{self, RoiAlignRotatedOptions};
use crate::declaration::{Arguments, Job, Operator, Output};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut, memory};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::new(
            "roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale, int sampling_ratio, \
             bool aligned) -> Tensor",
            |call| ROI_ALIGN.forward(call),
        ),
        Operator::new(
            "roi_align_backward(Tensor grad_output, Tensor boxes, SymInt[4] input_size, bool channels_last, \
             float spatial_scale, int sampling_ratio, bool aligned) -> Tensor",
            |call| ROI_ALIGN.backward(call, align::roi_align_backward),
        ),
        Operator::new(
            "roi_align_rotated(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale, \
             int sampling_ratio) -> Tensor",
            |call| ROI_ALIGN_ROTATED.forward(call),
        ),
        Operator::new(
            "roi_align_rotated_backward(Tensor grad_output, Tensor boxes, SymInt[4] input_size, bool channels_last, \
             float spatial_scale, int sampling_ratio) -> Tensor",
            |call| ROI_ALIGN_ROTATED.backward(call, rotated::roi_align_rotated_backward),
        ),
        Operator::new(
            "ps_roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale, int sampling_ratio) \
             -> Tensor",
            |call| PS_ROI_ALIGN.forward(call),
        ),
        Operator::new(
            "ps_roi_align_backward(Tensor grad_output, Tensor boxes, SymInt[4] input_size, bool channels_last, \
             float spatial_scale, int sampling_ratio) -> Tensor",
            |call| PS_ROI_ALIGN.backward(call, ps_align::ps_roi_align_backward),
        ),
        Operator::new(
            "ps_roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale) -> Tensor",
            |call| PS_ROI_POOL.forward(call),
        ),
        Operator::new(
            "ps_roi_pool_backward(Tensor grad_output, Tensor boxes, SymInt[4] input_size, bool channels_last, \
             float spatial_scale) -> Tensor",
            |call| PS_ROI_POOL.backward(call, ps_pool::ps_roi_pool_backward),
        ),
        Operator::new(
            "roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale) -> Tensor",
            |call| ROI_POOL.forward(call),
        ),
        Operator::new(
            "roi_pool_with_argmax(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale) \
             -> (Tensor, Tensor)",
            roi_pool_with_argmax,
        ),
        Operator::new(
            "roi_pool_backward(Tensor grad_output, Tensor boxes, Tensor argmax, SymInt[4] input_size, \
             bool channels_last, float spatial_scale) -> Tensor",
            roi_pool_backward,
        ),
        Operator::new(
            "multi_scale_roi_align(Tensor[] features, Tensor boxes, SymInt[2] output_size, float[] spatial_scales, \
             int sampling_ratio, bool aligned, float canonical_scale, int canonical_level) -> Tensor",
            |call| {
                let size = call.sizes("output_size", 1)?;
                multi_scale_roi_align(call.get("features")?, call.get("boxes")?, size, pyramid(call)?)
            },
        ),
        Operator::new(
            "multi_scale_roi_align_backward(Tensor grad_output, Tensor boxes, SymInt[] feature_sizes, \
             bool[] channels_last, float[] spatial_scales, int sampling_ratio, bool aligned, float canonical_scale, \
             int canonical_level) -> Tensor[]",
            multi_scale_roi_align_backward,
        ),
        Operator::new(
            "crop_boxes(Tensor images, Tensor boxes, SymInt[2] output_size, int sampling_ratio, float[] mean, \
             float[] std) -> Tensor",
            |call| crop_boxes(call.get("images")?, call.get("boxes")?, call.sizes("output_size", 1)?, cropping(call)?),
        )
        .with_numpy_setting("bool? reverse_channels"),
        Operator::new(
            "letterbox(Tensor[] images, SymInt[2] size, float[] fill, float[] mean, float[] std) -> Tensor",
            |call| {
                let mut options = LetterboxOptions::default().fill(&call.get::<Vec<_>>("fill")?);
                options.cropping = normalising(call)?;
                letterbox(call.get("images")?, call.sizes("size", 1)?, options)
            },
        )
        .with_numpy_setting("bool? reverse_channels")
        .without_cuda_kernel(),
    ]
}

pub(crate) const ROI_ALIGN: Pooling<RoiAlignOptions> = Pooling {
    options: |call| aligning(call, call.get("aligned")?),
    output_shape: align::roi_align_output_shape,
    run: align::roi_align,
};

pub(crate) const ROI_ALIGN_ROTATED: Pooling<RoiAlignRotatedOptions> = Pooling {
    options: |call| aligning(call, true).map(RoiAlignRotatedOptions),
    output_shape: rotated::roi_align_rotated_output_shape,
    run: rotated::roi_align_rotated,
};

pub(crate) const PS_ROI_ALIGN: Pooling<PsRoiAlignOptions> = Pooling {
    options: |call| aligning(call, true).map(PsRoiAlignOptions),
    output_shape: ps_align::ps_roi_align_output_shape,
    run: ps_align::ps_roi_align,
};

pub(crate) const PS_ROI_POOL: Pooling<RoiPoolOptions> =
    Pooling { options: scaling, output_shape: ps_pool::ps_roi_pool_output_shape, run: ps_pool::ps_roi_pool };

pub(crate) const ROI_POOL: Pooling<RoiPoolOptions> = Pooling {
    options: scaling,
    output_shape: pool::roi_pool_output_shape,
    run: |input, boxes, options, output| pool::roi_pool(input, boxes, options, output, None),
};

/// Any ratio below 1 means "adaptive". The package's functions refuse a large one, but torchvision's do not, and these
/// operators also run in their place.
fn sampling(call: Arguments, aligned: bool) -> Result<Sampling> {
    let ratio = call.get::<i64>("sampling_ratio")?.clamp(0, u32::MAX.into()) as u32;
    Ok(Sampling { ratio, aligned, is_crop: false, takes_large_ratios: true })
}

fn aligning(call: Arguments, aligned: bool) -> Result<RoiAlignOptions> {
    Ok(RoiAlignOptions { spatial_scale: call.get("spatial_scale")?, sampling: sampling(call, aligned)? })
}

fn scaling(call: Arguments) -> Result<RoiPoolOptions> {
    Ok(RoiPoolOptions::default().spatial_scale(call.get("spatial_scale")?))
}

fn pyramid(call: Arguments) -> Result<MultiScaleRoiAlignOptions> {
    let level = call.get::<i64>("canonical_level")?.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let mut options = MultiScaleRoiAlignOptions::new(&call.get::<Vec<_>>("spatial_scales")?);
    options.sampling = sampling(call, call.get("aligned")?)?;
    Ok(options.canonical(call.get("canonical_scale")?, level))
}

/// The operator's images have their channels last, and its boxes are rotated if they have five numbers.
fn cropping(call: Arguments) -> Result<CropBoxesOptions> {
    let mut options = normalising(call)?;
    options.sampling = sampling(call, true)?;
    Ok(options)
}

/// What crops and letterboxes share.
fn normalising(call: Arguments) -> Result<CropBoxesOptions> {
    let mut options = CropBoxesOptions::default().normalize(&call.get::<Vec<_>>("mean")?, &call.get::<Vec<_>>("std")?);
    options.rotated = None;
    Ok(options.channels_first(false).reverse_channels(call.get::<Option<bool>>("reverse_channels")? == Some(true)))
}

type OutputShape = fn(&[usize], &[usize], [usize; 2]) -> Result<[usize; 4]>;

/// An operator that pools boxes from one map.
pub(crate) struct Pooling<Options> {
    options: fn(Arguments) -> Result<Options>,
    output_shape: OutputShape,
    run: fn(View, View, &Options, ViewMut) -> Result<()>,
}

impl<Options: Send + 'static> Pooling<Options> {
    pub fn job<'a>(self, input: View<'a>, boxes: View<'a>, size: [usize; 2], options: Options) -> Result<Job<'a>> {
        let output = Output::like("input", input, &(self.output_shape)(input.shape(), boxes.shape(), size)?)?;
        Ok(Job::new([output], move |[output]| (self.run)(input, boxes, &options, output)))
    }

    fn forward(self, call: Arguments) -> Result<Job> {
        let options = (self.options)(call)?;
        self.job(call.get("input")?, call.get("boxes")?, call.sizes("output_size", 1)?, options)
    }

    fn backward<'a>(
        self,
        call: Arguments<'a>,
        run: impl FnOnce(View, View, &Options, ViewMut) -> Result<()> + Send + 'a,
    ) -> Result<Job<'a>> {
        let (grad, boxes, options) = (call.view("grad_output")?, call.view("boxes")?, (self.options)(call)?);
        let input: Vec<usize> = call.get("input_size")?;
        let output = gradient(grad, ("input_size", &input), call.get("channels_last")?)?;
        check_grad_output(grad, |size| (self.output_shape)(&input, boxes.shape(), size))?;
        Ok(Job::new([output], move |[output]| run(grad, boxes, &options, output)))
    }
}

/// The gradient of a map, whose shape comes with the name of its argument.
fn gradient(grad: View, (name, shape): (&'static str, &[usize]), is_channels_last: bool) -> Result<Output> {
    grad.layout().expect_float("grad_output")?;
    let mut output = Output::new(&Layout::of_shape(name, shape)?.dims::<4>(name, "[N, C, H, W]")?, grad.dtype());
    output.is_channels_last = is_channels_last;
    Ok(output)
}

/// `output_shape` gives the shape of the forward result from its `output_size`.
fn check_grad_output(grad: View, output_shape: impl FnOnce([usize; 2]) -> Result<[usize; 4]>) -> Result<()> {
    let [.., rows, columns] = grad.layout().dims::<4>("grad_output", "[K, C, rows, columns]")?;
    grad.layout().expect_shape("grad_output", &output_shape([rows, columns])?)
}

fn roi_pool_with_argmax(call: Arguments) -> Result<Job> {
    let (input, boxes, options) = (call.view("input")?, call.view("boxes")?, scaling(call)?);
    let output = ROI_POOL.forward(call)?.outputs[0];
    pool::expect_room_in_argmax("input", input.shape())?;
    Ok(Job::new([output, output.with_dtype(DType::I32)], move |[output, argmax]| {
        pool::roi_pool(input, boxes, &options, output, Some(argmax))
    }))
}

fn roi_pool_backward(call: Arguments) -> Result<Job> {
    let argmax = call.view("argmax")?;
    let job = ROI_POOL.backward(call, move |grad, boxes, options, output| {
        pool::roi_pool_backward(grad, boxes, argmax, options, output)
    })?;
    argmax.layout().expect_shape("argmax", call.view("grad_output")?.shape())?;
    pool::expect_room_in_argmax("input_size", job.outputs[0].shape())?;
    Ok(job)
}

pub(crate) fn multi_scale_roi_align<'a>(
    features: Vec<View<'a>>,
    boxes: View<'a>,
    output_size: [usize; 2],
    options: MultiScaleRoiAlignOptions,
) -> Result<Job<'a>> {
    let maps = memory::collect(features.iter().map(View::shape))?;
    // This refuses an empty list.
    let shape = multi_scale::multi_scale_roi_align_output_shape(&maps, boxes.shape(), output_size, &options)?;
    let output = Output::like("features", features[0], &shape)?;
    Ok(Job::new([output], move |[output]| multi_scale::multi_scale_roi_align(&features, boxes, &options, output)))
}

fn multi_scale_roi_align_backward(call: Arguments) -> Result<Job> {
    let (grad, boxes, options) = (call.view("grad_output")?, call.view("boxes")?, pyramid(call)?);
    let (sizes, formats): (Vec<usize>, Vec<bool>) = (call.get("feature_sizes")?, call.get("channels_last")?);
    if sizes.len() != 4 * formats.len() {
        return Err(Error::input("feature_sizes", "four numbers for each flag of channels_last", format!("{sizes:?}")));
    }
    let maps = memory::collect(sizes.chunks(4))?;
    let outputs = maps.iter().zip(formats).map(|(map, format)| gradient(grad, ("feature_sizes", map), format));
    let outputs = memory::try_collect(outputs)?;
    check_grad_output(grad, |size| {
        multi_scale::multi_scale_roi_align_output_shape(&maps, boxes.shape(), size, &options)
    })?;
    Ok(Job::of_list(outputs, move |maps| multi_scale::multi_scale_roi_align_backward(grad, boxes, &options, maps)))
}

pub(crate) fn crop_boxes<'a>(
    images: View<'a>,
    boxes: View<'a>,
    output_size: [usize; 2],
    options: CropBoxesOptions,
) -> Result<Job<'a>> {
    let shape = crop::crop_boxes_output_shape(options.channels_last(images)?.shape(), boxes.shape(), output_size)?;
    let output = Output::new(&shape, images.dtype().or_float32());
    Ok(Job::new([output], move |[output]| crop::crop_boxes(images, boxes, &options, output)))
}

fn letterbox(images: Vec<View>, size: [usize; 2], options: LetterboxOptions) -> Result<Job> {
    let output = Output::new(&options.output_shape(&images, size)?, DType::F32);
    Ok(Job::new([output], move |[output]| crop::letterbox::letterbox(&images, &options, output)))
}
