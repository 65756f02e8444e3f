//! Launches deformable convolution. `cuda/deform_conv2d.cu` describes the layouts.
//!
//! The matrix products see the input, the weight and the result with channels last, and copies are made to suit them.
//! Only the columns are worked on in chunks.
#![allow(unsafe_code)]

use super::{DeformConv2dGradients, DeformConv2dInputs, Plan};
use crate::cuda::generated::deform_conv2d::{DeformParams, PIECE_BYTES, THREADS, WIDE_DEPTH, WIDE_TEAM_BITS};
use crate::cuda::launch::{Context, Module, Tensor, WARP, check_counts, for_access, module, product};
use crate::cuda::sums::{Bound, Sums};
use crate::cuda::{Buffer, Gpu, Matrices, elementwise};
use crate::dtype::DType;
use crate::{Result, View, ViewMut};

static MODULE: Module = module!("deform_conv2d");

/// The most that a chunk's columns or their gradient take, unless a single block of pixels needs more.
const CHUNK_BYTES: usize = 128 << 20;

/// Working memory that holds a tensor with axis 1 last.
struct Packed {
    buffer: Buffer,
    dtype: DType,
    shape: [usize; 4],
    tensor: Tensor,
}

impl Packed {
    fn empty(context: &Context, dtype: DType, shape: [usize; 4]) -> Result<Self> {
        let buffer = context.allocate(product([product(shape), dtype.size()]))?;
        Ok(Self { tensor: Tensor::channels_last(buffer.address(), dtype, shape)?, buffer, dtype, shape })
    }

    fn copy_of(context: &Context, dtype: DType, view: View) -> Result<Self> {
        let copy = Self::empty(context, dtype, view.layout().padded_shape())?;
        // SAFETY: the source is a view, and the copy has its shape.
        unsafe { elementwise::convert(context, view.into(), copy.tensor, copy.shape) }?;
        Ok(copy)
    }

    fn write_to(&self, context: &Context, target: ViewMut, bias: Option<View>) -> Result<()> {
        assert!(
            target.layout().padded_shape() == self.shape && bias.is_none_or(|bias| bias.shape() == [self.shape[1]])
        );
        // SAFETY: the target and the bias are views, whose shapes fit.
        unsafe { elementwise::convert_with_bias(context, self.tensor, bias, target.into(), self.shape) }
    }
}

/// What forward and backward share. Each tensor in `params` is absent, a view that the plan has checked, or working memory
/// of that shape, and the chunk fits the columns. So a kernel is safe to launch if its tensors are present.
struct Job<'a> {
    context: Context<'a>,
    plan: &'a Plan,
    params: DeformParams,
    /// Of the factors of the matrix products.
    operand: DType,
}

impl<'a> Job<'a> {
    fn new(gpu: &'a Gpu, plan: &'a Plan, inputs: &DeformConv2dInputs, grad_output: Option<View>) -> Result<Self> {
        let context = Context::enter(gpu)?;
        for (name, view) in [("input", inputs.input), ("offset", inputs.offset), ("weight", inputs.weight)] {
            check_counts(name, view.layout())?;
        }
        // Only samples are ever rounded, so the other factors must have the half type already.
        let dtype = inputs.input.dtype();
        let is_half = matches!(dtype, DType::F16 | DType::BF16)
            && plan.sum_dtype == DType::F32
            && grad_output.into_iter().chain([inputs.weight]).all(|factor| factor.dtype() == dtype)
            && gpu.host.multiplies(dtype)?;
        let wide = |pair: [usize; 2]| pair.map(|value| value as u64);
        let params = DeformParams {
            offset: inputs.offset.into(),
            mask: inputs.mask.map(Tensor::from).unwrap_or_default(),
            channels: plan.channels as u64,
            size: wide([plan.map.height, plan.map.width]),
            group_channels: (plan.channels / plan.groups) as u64,
            offset_groups: plan.offset_groups as u64,
            offset_group_channels: (plan.channels / plan.offset_groups) as u64,
            kernel: wide(plan.kernel),
            output: wide(plan.output),
            stride: wide(plan.stride),
            padding: wide(plan.padding),
            dilation: wide(plan.dilation),
            corner_steps: [0, 1, plan.map.width, plan.map.width + 1].map(|step| product([step, plan.channels]) as u64),
            ..DeformParams::default()
        };
        Ok(Self { context, plan, params, operand: if is_half { dtype } else { plan.sum_dtype } })
    }

    fn pixels(&self) -> usize {
        product([self.plan.images, self.plan.output[0], self.plan.output[1]])
    }

    /// The pixels of a chunk whose columns are of `dtype`.
    fn chunk(&self, dtype: DType) -> usize {
        let most = (CHUNK_BYTES / product([self.plan.channels, self.plan.taps(), dtype.size()])).max(THREADS);
        let (all, most) = (self.pixels(), most - most % WARP);
        // Chunks are about equal, and whole multiples of a warp keep every matrix aligned.
        all.div_ceil(all.div_ceil(most).max(1)).next_multiple_of(WARP).min(all).max(1)
    }

    fn allocate_columns(&self, chunk: usize, dtype: DType) -> Result<Buffer> {
        self.context.allocate(product([chunk, self.plan.channels, self.plan.taps(), dtype.size()]))
    }

    /// Calls `run` with `params` set to each chunk in turn.
    fn for_each_chunk(&mut self, chunk: usize, run: impl Fn(&Self) -> Result<()>) -> Result<()> {
        let all = self.pixels();
        (0..all).step_by(chunk).try_for_each(|first| {
            (self.params.first, self.params.pixels) = (first as u64, chunk.min(all - first) as u64);
            run(self)
        })
    }

    /// Has the kernels sample `input` or, unless it is laid out as they need, the copy that is returned.
    fn sample_from(&mut self, input: View) -> Result<Option<Packed>> {
        let given = Tensor::from(input);
        let needed = Tensor::channels_last(given.data, self.operand, input.layout().padded_shape())?;
        let suits = (given.dtype, given.strides) == (needed.dtype, needed.strides);
        let copy = (!suits).then(|| Packed::copy_of(&self.context, self.operand, input)).transpose()?;
        self.params.input = copy.as_ref().map_or(given.data, |copy| copy.tensor.data);
        Ok(copy)
    }

    /// For each group, `[filter, column]`.
    fn weights<'b>(&self, weight: &'b Packed) -> Matrices<'b> {
        let &Plan { groups, filters, channels, .. } = self.plan;
        Matrices::dense(&weight.buffer, weight.dtype, [groups, filters / groups, channels / groups * self.plan.taps()])
    }

    /// For each group, the chunk's `[pixel, column]`.
    fn columns<'b>(&self, buffer: &'b Buffer, dtype: DType) -> Matrices<'b> {
        let &Plan { groups, channels, .. } = self.plan;
        Matrices::dense(buffer, dtype, [groups, self.params.pixels as usize, channels / groups * self.plan.taps()])
    }

    /// For each group, the chunk's `[pixel, filter]` of the output or its gradient.
    fn results<'b>(&self, result: &'b Packed) -> Matrices<'b> {
        let &Plan { groups, filters, .. } = self.plan;
        Matrices {
            start: self.params.first as usize * filters,
            step: filters / groups,
            pitch: filters,
            ..Matrices::dense(&result.buffer, result.dtype, [groups, self.params.pixels as usize, filters / groups])
        }
    }

    /// Whether no run of so many channels, from any multiple of that, crosses a group or an offset group.
    fn has_runs_of(&self, channels: usize) -> bool {
        [self.plan.groups, self.plan.offset_groups]
            .iter()
            .all(|count| (self.plan.channels / count).is_multiple_of(channels))
    }

    /// Enough lanes for an offset group, if each takes `width` channels.
    fn team(&self, width: usize) -> usize {
        (self.plan.channels / self.plan.offset_groups / width).next_power_of_two().min(WARP)
    }

    fn launch(&self, kernel: &str, lanes: usize, has_pieces: bool) -> Result<()> {
        /// Enough to repay working out the positions, and few enough that a small map still fills the GPU.
        const SAMPLES_OF_A_TEAM: usize = 8;
        let run = (THREADS / lanes * SAMPLES_OF_A_TEAM).min(THREADS);
        let params = DeformParams {
            run: run as u64,
            team_bits: lanes.ilog2().into(),
            has_pieces: has_pieces.into(),
            ..self.params
        };
        let blocks = product([(params.pixels as usize).div_ceil(run), self.plan.taps(), self.plan.offset_groups]);
        // SAFETY: see `Job`. Samples off the map are skipped, and the two callers check what their kernels assume.
        unsafe { self.context.launch(&MODULE, &for_access(kernel, [self.operand]), blocks, THREADS, &params) }
    }

    fn fill_columns(&self) -> Result<()> {
        let width = PIECE_BYTES / self.operand.size();
        let has_pieces = self.has_runs_of(width) && self.params.input.is_multiple_of(PIECE_BYTES as u64);
        self.launch("deform_columns", self.team(if has_pieces { width } else { 1 }), has_pieces)
    }

    fn spread_gradient(&self, is_deterministic: bool) -> Result<()> {
        if !is_deterministic && self.operand != DType::F64 && self.has_runs_of(WIDE_DEPTH << WIDE_TEAM_BITS) {
            self.launch("deform_gradients_wide", 1 << WIDE_TEAM_BITS, false)
        } else {
            self.launch("deform_gradients", self.team(1), false)
        }
    }
}

pub(super) fn forward(gpu: &Gpu, plan: &Plan, inputs: &DeformConv2dInputs, output: ViewMut) -> Result<()> {
    let mut job = Job::new(gpu, plan, inputs, None)?;
    let weight = Packed::copy_of(&job.context, job.operand, inputs.weight)?;
    let _input = job.sample_from(inputs.input)?;
    let sums = Packed::empty(&job.context, plan.sum_dtype, output.layout().padded_shape())?;
    let chunk = job.chunk(job.operand);
    let columns = job.allocate_columns(chunk, job.operand)?;
    job.params.columns = columns.address();
    job.for_each_chunk(chunk, |job| {
        job.fill_columns()?;
        let columns = job.columns(&columns, job.operand);
        job.context.matmul([columns, job.weights(&weight).transposed(), job.results(&sums)], false)
    })?;
    sums.write_to(&job.context, output, inputs.bias)
}

pub(super) fn backward(
    gpu: &Gpu,
    plan: &Plan,
    inputs: &DeformConv2dInputs,
    grad_output: View,
    gradients: DeformConv2dGradients,
) -> Result<()> {
    let DeformConv2dGradients { input, offset, weight, bias, mask } = gradients;
    let mut job = Job::new(gpu, plan, inputs, Some(grad_output))?;
    let grad = Packed::copy_of(&job.context, job.operand, grad_output)?;
    if let Some(bias) = bias {
        let rows = Tensor { strides: [plan.filters as u64, 1, 0, 0], ..grad.tensor };
        // SAFETY: the copy has a row for each pixel, and the plan has checked that the bias has an element for each filter.
        unsafe { elementwise::sum_rows(&job.context, rows, bias.into(), [job.pixels(), plan.filters]) }?;
    }
    let wants_positions = offset.is_some() || mask.is_some();
    let wants_grad_columns = wants_positions || input.is_some();
    if !wants_grad_columns && weight.is_none() {
        return Ok(());
    }
    [job.params.grad_offset, job.params.grad_mask] =
        [offset, mask].map(|gradient| gradient.map(Tensor::from).unwrap_or_default());

    let weights = wants_grad_columns.then(|| Packed::copy_of(&job.context, job.operand, inputs.weight)).transpose()?;
    let _input = (weight.is_some() || wants_positions).then(|| job.sample_from(inputs.input)).transpose()?;
    let weight_shape = inputs.weight.layout().padded_shape();
    let weight_sums =
        weight.is_some().then(|| Packed::empty(&job.context, plan.sum_dtype, weight_shape)).transpose()?;
    if let Some(sums) = weight_sums.as_ref().filter(|_| plan.images == 0) {
        // SAFETY: that is the buffer's size.
        unsafe { job.context.zero(sums.buffer.address(), sums.buffer.bytes()) }?;
    }
    let factors: Vec<_> = [grad_output, inputs.weight].into_iter().chain(inputs.mask).collect();
    let terms = product([plan.taps(), plan.output[0], plan.output[1]]);
    let bound = Bound { terms, products: plan.filters / plan.groups, factors: &factors };
    let input_sums = input.map(|input| Sums::new(&job.context, input, plan.sum_dtype, bound)).transpose()?;
    job.params.sums = input_sums.as_ref().map_or(Default::default(), Sums::params);

    // The columns overwrite their gradient as it is read, if they are as wide.
    let chunk = job.chunk(plan.sum_dtype);
    let grad_columns = job.allocate_columns(chunk, plan.sum_dtype)?;
    let are_apart = job.operand != plan.sum_dtype && weight.is_some() && wants_grad_columns;
    let half_columns = are_apart.then(|| job.allocate_columns(chunk, job.operand)).transpose()?;
    let columns = half_columns.as_ref().unwrap_or(&grad_columns);
    job.params.grad_columns = grad_columns.address();
    job.params.columns = if weight.is_some() { columns.address() } else { 0 };

    let is_deterministic = job.context.is_deterministic()?;
    job.for_each_chunk(chunk, |job| {
        let grad = job.results(&grad);
        if let Some(weights) = &weights {
            job.context.matmul([grad, job.weights(weights), job.columns(&grad_columns, plan.sum_dtype)], false)?;
            job.spread_gradient(is_deterministic)?;
        } else {
            job.fill_columns()?;
        }
        let Some(sums) = &weight_sums else { return Ok(()) };
        let operands = [grad.transposed(), job.columns(columns, job.operand), job.weights(sums)];
        job.context.matmul(operands, job.params.first > 0)
    })?;

    if let Some((target, sums)) = weight.zip(weight_sums) {
        sums.write_to(&job.context, target, None)?;
    }
    input_sums.map_or(Ok(()), |sums| sums.finish(&job.context))
}
