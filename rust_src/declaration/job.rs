//! A call that has been checked: the results that it needs, and the function that fills them.

use crate::cpu::copy::copy;
use crate::dtype::DType;
use crate::tensor::MAX_AXES;
use crate::{Error, Result, View, ViewMut, device, memory};

/// A result to allocate, on the device of the operator's first tensor.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    sizes: [usize; MAX_AXES],
    axes: usize,
    pub dtype: DType,
    /// Whether this `[N, C, H, W]` is to have adjacent channels. Otherwise it is in row-major order.
    pub is_channels_last: bool,
}

impl Output {
    pub fn new(shape: &[usize], dtype: DType) -> Self {
        let mut sizes = [1; MAX_AXES];
        sizes[..shape.len()].copy_from_slice(shape);
        Self { sizes, axes: shape.len(), dtype, is_channels_last: false }
    }

    /// With the dtype and the memory format of `model`, which must hold floats. Errors blame `name`.
    pub fn like(name: &'static str, model: View, shape: &[usize]) -> Result<Self> {
        model.layout().expect_float(name)?;
        let is_channels_last = match (model.shape(), model.layout().strides(), shape) {
            (&[_, channels, height, width], [_, 1, ..], [_, _, _, _]) => channels > 1 && height.max(width) > 1,
            _ => false,
        };
        Ok(Self { is_channels_last, ..Self::new(shape, model.dtype()) })
    }

    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn shape(&self) -> &[usize] {
        &self.sizes[..self.axes]
    }
}

/// Takes a view of each output, and whether they hold only zeros.
type Fill<'a> = Box<dyn FnOnce(Vec<ViewMut>, bool) -> Result<()> + Send + 'a>;

pub(crate) struct Job<'a> {
    pub outputs: Vec<Output>,
    /// Whether it has less to do if the outputs start as zeros.
    pub prefers_zeros: bool,
    pub fill: Fill<'a>,
}

/// The work that finds the length of a selection. If it is long, it asks its argument now and then whether to go on.
pub(crate) type Search<'a> = Box<dyn FnOnce(&mut dyn FnMut() -> bool) -> Result<Job<'a>> + Send + 'a>;

impl<'a> Job<'a> {
    pub fn new<const N: usize>(
        outputs: [Output; N],
        fill: impl FnOnce([ViewMut; N]) -> Result<()> + Send + 'a,
    ) -> Self {
        Self::of_list(outputs.into(), |views| fill(views.try_into().expect("each output has a view")))
    }

    pub fn of_list(outputs: Vec<Output>, fill: impl FnOnce(Vec<ViewMut>) -> Result<()> + Send + 'a) -> Self {
        Self { outputs, prefers_zeros: false, fill: Box::new(|views, _| fill(views)) }
    }

    /// `fill` is also told whether its outputs hold only zeros.
    pub fn preferring_zeros<const N: usize>(
        outputs: [Output; N],
        fill: impl FnOnce([ViewMut; N], bool) -> Result<()> + Send + 'a,
    ) -> Self {
        let fill: Fill =
            Box::new(|views, is_zeroed| fill(views.try_into().expect("each output has a view"), is_zeroed));
        Self { outputs: outputs.into(), prefers_zeros: true, fill }
    }

    /// A gradient for each of `inputs` that is `wanted`.
    pub fn of_gradients<const N: usize>(
        inputs: [Option<View>; N],
        wanted: Vec<bool>,
        fill: impl FnOnce([Option<ViewMut>; N]) -> Result<()> + Send + 'a,
    ) -> Result<Self> {
        let expected = || format!("{N} flags, true only for float tensors that are given");
        let refusal = || Error::input("wanted", expected(), format!("{wanted:?}"));
        let flags: [bool; N] = wanted[..].try_into().map_err(|_| refusal())?;
        let outputs = inputs.into_iter().zip(flags).filter(|&(_, is_wanted)| is_wanted).map(|(input, _)| {
            let input = input.filter(|input| input.dtype().is_float()).ok_or_else(refusal)?;
            Output::like("wanted", input, input.shape())
        });
        Ok(Self::of_list(outputs.collect::<Result<_>>()?, move |views| {
            let mut views = views.into_iter();
            fill(flags.map(|is_wanted| if is_wanted { views.next() } else { None }))
        }))
    }

    /// An int64 vector of indices that were found on the CPU.
    pub fn of_indices(indices: Vec<usize>) -> Self {
        Self::new([Output::new(&[indices.len()], DType::I64)], |[output]| write_indices(indices, output))
    }

    /// Likewise, for indices that were found on a GPU.
    #[cfg(feature = "cuda")]
    pub fn of_gpu_indices(indices: crate::cuda::indices::KeptIndices<'a>) -> Self {
        Self::new([Output::new(&[indices.len()], DType::I64)], move |[output]| indices.copy_to(output))
    }
}

pub(crate) fn write_indices(indices: impl IntoIterator<Item = usize>, output: ViewMut) -> Result<()> {
    let slots = output.into_slice::<i64>();
    let slots = slots.ok_or_else(|| Error::input("output", "a dense vector on the CPU", "something else"))?;
    slots.iter_mut().zip(indices).for_each(|(slot, index)| *slot = index as i64);
    Ok(())
}

/// Rounds `values`, which are in row-major order, to the dtype of `output`.
pub(crate) fn write_floats(values: impl ExactSizeIterator<Item = f64>, output: ViewMut) -> Result<()> {
    device::expect_cpu("output", output.gpu(), "like the inputs")?;
    copy(View::new(&memory::collect(values)?, output.shape())?, output);
    Ok(())
}
