//! Launches deformable convolution. `cuda/deform_conv2d.cu` describes the layouts.
#![allow(unsafe_code)]

use super::{DeformConv2dGradients, DeformConv2dInputs, Plan};
use crate::cuda::generated::deform_conv2d::{DeformParams, RUN};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, check_counts, for_access, for_real, module, product};
use crate::cuda::sums::{Bound, Sums};
use crate::cuda::{Buffer, Gpu, Matrices, elementwise};
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

static MODULE: Module = module!("deform_conv2d");

/// The most that a chunk's columns and matrix take together, unless a single block of pixels needs more.
const CHUNK_BYTES: usize = 128 << 20;

/// What forward and backward share. Each tensor in `params` is absent, a view that the plan has checked, or working memory
/// of that shape, and the chunk fits `columns` and `matrix`. So a kernel is safe to launch if its tensors are present.
struct Job<'a> {
    context: Context<'a>,
    plan: &'a Plan,
    inputs: &'a DeformConv2dInputs<'a>,
    params: DeformParams,
    chunk: usize,
    columns: Buffer,
    matrix: Buffer,
}

impl<'a> Job<'a> {
    fn new(gpu: &'a Gpu, plan: &'a Plan, inputs: &'a DeformConv2dInputs, result: Tensor) -> Result<Self> {
        let context = Context::enter(gpu)?;
        for (name, view) in [("input", inputs.input), ("offset", inputs.offset), ("weight", inputs.weight)] {
            check_counts(name, view.layout())?;
        }
        let (size, all) = (plan.sum_dtype.size(), product([plan.images, plan.output[0], plan.output[1]]));
        let column_bytes = product([plan.channels, plan.taps(), size]);
        let most = (CHUNK_BYTES / column_bytes.saturating_add(plan.filters * size)).max(BLOCK);
        // Rows that are whole multiples of 32 keep every access aligned.
        let chunk = all.div_ceil(all.div_ceil(most).max(1)).next_multiple_of(32).min(all).max(1);
        let (columns, matrix) = (
            context.allocate(product([chunk, column_bytes]))?,
            context.allocate(product([chunk, plan.filters, size]))?,
        );
        let wide = |pair: [usize; 2]| pair.map(|value| value as u64);
        let params = DeformParams {
            input: Tensor::from(inputs.input).with_quads_if((plan.channels / plan.offset_groups).is_multiple_of(4)),
            offset: inputs.offset.into(),
            mask: inputs.mask.map(Tensor::from).unwrap_or_default(),
            bias: inputs.bias.map(Tensor::from).unwrap_or_default(),
            result,
            images: plan.images as u64,
            channels: plan.channels as u64,
            size: wide([plan.map.height, plan.map.width]),
            filters: plan.filters as u64,
            groups: plan.groups as u64,
            offset_groups: plan.offset_groups as u64,
            kernel: wide(plan.kernel),
            output: wide(plan.output),
            stride: wide(plan.stride),
            padding: wide(plan.padding),
            dilation: wide(plan.dilation),
            columns: columns.address(),
            matrix: matrix.address(),
            filters_are_adjacent: (result.strides[1] == 1).into(),
            ..DeformParams::default()
        };
        Ok(Self { context, plan, inputs, params, chunk, columns, matrix })
    }

    /// Calls `run` with `params` set to each chunk in turn.
    fn for_each_chunk(&mut self, run: impl Fn(&Self) -> Result<()>) -> Result<()> {
        let all = product([self.plan.images, self.plan.output[0], self.plan.output[1]]);
        (0..all).step_by(self.chunk).try_for_each(|first| {
            (self.params.first, self.params.pixels) = (first as u64, self.chunk.min(all - first) as u64);
            run(self)
        })
    }

    /// Describes `buffer` as a row-major tensor of the working type.
    fn dense(&self, buffer: &Buffer, shape: [usize; 4]) -> Result<Tensor> {
        Ok(Tensor::new(buffer.address(), &Layout::new("input", self.plan.sum_dtype, &shape, None)?))
    }

    fn bytes(&self, view: View) -> usize {
        product([view.layout().len(), self.plan.sum_dtype.size()])
    }

    fn convert_weights(&self) -> Result<Buffer> {
        let weight = self.inputs.weight;
        let buffer = self.context.allocate(self.bytes(weight))?;
        let shape = weight.layout().padded_shape();
        // SAFETY: the weight is a view, and the buffer has room for it in the working type.
        unsafe { elementwise::convert(&self.context, weight.into(), self.dense(&buffer, shape)?, shape) }?;
        Ok(buffer)
    }

    /// Samples from a channels-last copy of the input, if that lets a thread load four channels at once.
    fn repack_input(&mut self) -> Result<Option<Buffer>> {
        let (input, plan) = (self.inputs.input, self.plan);
        if self.params.input.has_quads != 0 || !(plan.channels / plan.offset_groups).is_multiple_of(4) {
            return Ok(None);
        }
        let (buffer, shape) = (
            self.context.allocate(product([input.layout().len(), input.dtype().size()]))?,
            input.layout().padded_shape(),
        );
        self.params.input = Tensor::channels_last(buffer.address(), input.dtype(), shape)?;
        // SAFETY: the input is a view, and the buffer has room for it.
        unsafe { elementwise::convert(&self.context, input.into(), self.params.input, shape) }?;
        Ok(Some(buffer))
    }

    /// For each group: weights as `[filter, column]`, then the chunk's `[column, pixel]` and `[filter, pixel]`.
    fn matrices<'b>(&'b self, weights: &'b Buffer) -> [Matrices<'b>; 3] {
        let (&Plan { groups, filters, channels, .. }, pixels) = (self.plan, self.params.pixels as usize);
        let (filters, columns) = (filters / groups, channels / groups * self.plan.taps());
        [
            Matrices { buffer: weights, shape: [groups, filters, columns], is_row_major: true },
            Matrices { buffer: &self.columns, shape: [groups, columns, pixels], is_row_major: true },
            Matrices {
                buffer: &self.matrix,
                shape: [groups, filters, pixels],
                is_row_major: self.params.filters_are_adjacent == 0,
            },
        ]
    }

    /// Launches a thread for each pixel of the chunk, tap, and `run` channels of an offset group.
    fn launch_samples(&self, kernel: &str, run: usize) -> Result<()> {
        let runs = (self.plan.channels / self.plan.offset_groups).div_ceil(run);
        let blocks =
            product([(self.params.pixels as usize).div_ceil(BLOCK), self.plan.taps(), runs, self.plan.offset_groups]);
        // SAFETY: see `Job`. Samples off the map are skipped.
        unsafe { self.context.launch(&MODULE, kernel, blocks, BLOCK, &self.params) }
    }

    fn launch_elements(&self, kernel: &str, count: usize) -> Result<()> {
        // SAFETY: see `Job`. Threads past the end of the matrix do nothing.
        unsafe {
            self.context.launch(
                &MODULE,
                &for_real(kernel, self.plan.sum_dtype),
                count.div_ceil(BLOCK),
                BLOCK,
                &self.params,
            )
        }
    }

    fn reading_input(&self, kernel: &str) -> String {
        let is_double = self.plan.sum_dtype == crate::dtype::DType::F64;
        for_access(kernel, [if is_double { self.plan.sum_dtype } else { self.inputs.input.dtype() }])
    }

    fn matrix_len(&self) -> usize {
        self.plan.filters * self.params.pixels as usize
    }
}

pub(super) fn forward(gpu: &Gpu, plan: &Plan, inputs: &DeformConv2dInputs, output: ViewMut) -> Result<()> {
    let mut job = Job::new(gpu, plan, inputs, output.into())?;
    let (weights, _repacked) = (job.convert_weights()?, job.repack_input()?);
    job.for_each_chunk(|job| {
        job.launch_samples(&job.reading_input("deform_columns"), RUN)?;
        job.context.matmul(job.matrices(&weights), plan.sum_dtype, false)?;
        job.launch_elements("deform_write", job.matrix_len())
    })
}

pub(super) fn backward(
    gpu: &Gpu,
    plan: &Plan,
    inputs: &DeformConv2dInputs,
    grad_output: View,
    gradients: DeformConv2dGradients,
) -> Result<()> {
    let DeformConv2dGradients { input, offset, weight, bias, mask } = gradients;
    let mut job = Job::new(gpu, plan, inputs, grad_output.into())?;
    let wants_positions = offset.is_some() || mask.is_some();
    [job.params.grad_offset, job.params.grad_mask] =
        [offset, mask].map(|gradient| gradient.map(Tensor::from).unwrap_or_default());
    if let Some(bias) = bias {
        job.params.grad_bias = bias.into();
        // SAFETY: see `Job`. The gradient has an element for each filter.
        unsafe { job.context.launch(&MODULE, "deform_bias", plan.filters, BLOCK, &job.params) }?;
    }

    let weights = (input.is_some() || wants_positions).then(|| job.convert_weights()).transpose()?;
    let _repacked = (weight.is_some() || wants_positions).then(|| job.repack_input()).transpose()?;
    let weight_sums = weight.is_some().then(|| job.context.allocate_zeroed(job.bytes(inputs.weight))).transpose()?;
    let factors: Vec<_> = [grad_output, inputs.weight].into_iter().chain(inputs.mask).collect();
    let terms = product([plan.taps(), plan.output[0], plan.output[1]]);
    let bound = Bound { terms, products: plan.filters / plan.groups, factors: &factors };
    let input_sums = input.map(|input| Sums::new(&job.context, input, plan.sum_dtype, bound)).transpose()?;
    job.params.sums = input_sums.as_ref().map_or(Default::default(), Sums::params);

    job.for_each_chunk(|job| {
        if weights.is_some() || weight_sums.is_some() {
            job.launch_elements("deform_read", job.matrix_len())?;
        }
        if let Some(weights) = &weights {
            let [weights, columns, grad] = job.matrices(weights);
            job.context.matmul([weights.transposed(), grad, columns], plan.sum_dtype, false)?;
        }
        if wants_positions {
            job.launch_samples(&job.reading_input("deform_positions"), plan.channels)?;
        }
        if input_sums.is_some() {
            job.launch_samples(&for_real("deform_scatter", plan.sum_dtype), RUN)?;
        }
        let Some(weight_sums) = &weight_sums else { return Ok(()) };
        job.launch_samples(&job.reading_input("deform_columns"), RUN)?;
        let [sums, columns, grad] = job.matrices(weight_sums);
        job.context.matmul([grad, columns.transposed(), sums], plan.sum_dtype, true)
    })?;

    if let Some((target, sums)) = weight.zip(weight_sums) {
        let shape = target.layout().padded_shape();
        // SAFETY: the sums were allocated for the weight, whose shape the target has.
        unsafe { elementwise::convert(&job.context, job.dense(&sums, shape)?, target.into(), shape) }?;
    }
    input_sums.map_or(Ok(()), |sums| sums.finish(&job.context))
}
