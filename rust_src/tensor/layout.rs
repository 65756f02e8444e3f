//! Where the elements of a tensor lie, apart from the memory that holds them.

use crate::dtype::DType;
use crate::{Error, Result};

pub(crate) const MAX_AXES: usize = 6;

/// A dtype, a shape, and strides in elements. Its element count and its span in bytes fit an `isize`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    pub dtype: DType,
    axes: usize,
    shape: [usize; MAX_AXES],
    strides: [usize; MAX_AXES],
}

impl Layout {
    /// Row-major unless `strides` are given. Errors blame `argument`.
    #[inline]
    pub fn new(argument: &'static str, dtype: DType, shape: &[usize], strides: Option<&[usize]>) -> Result<Self> {
        let axes = shape.len();
        if axes > MAX_AXES {
            return Err(Error::input(argument, format!("at most {MAX_AXES} axes"), format!("shape {shape:?}")));
        }
        if let Some(strides) = strides.filter(|strides| strides.len() != axes) {
            return Err(Error::input("strides", format!("one for each axis of {shape:?}"), format!("{strides:?}")));
        }
        let mut layout = Self { dtype, axes, shape: [1; MAX_AXES], strides: [0; MAX_AXES] };
        let (mut count, mut span) = (1usize, 1usize);
        for axis in (0..axes).rev() {
            // The stride of an axis of size 1 is arbitrary, so it must not take part in any decision.
            let stride = strides.filter(|_| shape[axis] > 1).map_or(count, |strides| strides[axis]);
            (layout.shape[axis], layout.strides[axis]) = (shape[axis], stride);
            count = count.saturating_mul(shape[axis].max(1));
            span = span.saturating_add(shape[axis].saturating_sub(1).saturating_mul(stride));
        }
        if count.max(span.saturating_mul(dtype.size())) > isize::MAX as usize {
            return Err(Error::input(argument, "a size that can be addressed", format!("shape {shape:?}")));
        }
        Ok(layout)
    }

    /// A bare shape, for the checks that need no more.
    pub fn of_shape(argument: &'static str, shape: &[usize]) -> Result<Self> {
        Self::new(argument, DType::U8, shape, None)
    }

    /// `shape`, if the product of its sizes can be a length.
    pub fn addressable<S: AsRef<[usize]>>(argument: &'static str, shape: S) -> Result<S> {
        Self::of_shape(argument, shape.as_ref())?;
        Ok(shape)
    }

    /// A layout over a buffer of `len` elements, which it must fill if it is row-major.
    #[inline]
    pub fn within(dtype: DType, len: usize, shape: &[usize], strides: Option<&[usize]>) -> Result<Self> {
        let layout = Self::new("shape", dtype, shape, strides)?;
        let span = layout.span();
        if len < span || (strides.is_none() && len > span) {
            return Err(Error::input("data", format!("{span} elements for shape {shape:?}"), len));
        }
        Ok(layout)
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.axes]
    }

    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.axes]
    }

    /// The first four sizes, with 1 for the axes that are missing.
    pub fn padded_shape(&self) -> [usize; 4] {
        std::array::from_fn(|axis| self.shape[axis])
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements from the first to the last, gaps included.
    #[inline]
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        1 + self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>()
    }

    #[inline]
    pub fn is_row_major(&self) -> bool {
        let mut expected = 1;
        self.shape().iter().zip(self.strides()).rev().all(|(&size, &stride)| {
            // With an empty axis, no stride outside it is ever taken.
            let fits = size <= 1 || stride == expected || expected == 0;
            expected *= size;
            fits
        })
    }

    /// Whether the elements fill their span, in whatever order.
    pub fn is_dense(&self) -> bool {
        self.len() == self.span() && self.is_disjoint()
    }

    /// Whether the strides show that no two indices share an element.
    pub fn is_disjoint(&self) -> bool {
        let mut axes: [(usize, usize); MAX_AXES] = std::array::from_fn(|axis| (self.strides[axis], self.shape[axis]));
        axes.sort_unstable();
        let mut span = 1;
        self.len() == 0
            || axes.into_iter().filter(|&(_, size)| size > 1).all(|(stride, size)| {
                let clear = stride >= span;
                span += (size - 1) * stride;
                clear
            })
    }

    /// The shape, if it has `N` axes. `names` describes them for the error, as in `"[N, C, H, W]"`.
    pub fn dims<const N: usize>(&self, argument: &'static str, names: &str) -> Result<[usize; N]> {
        self.shape().try_into().map_err(|_| self.wrong_shape(argument, names))
    }

    /// The rows of a table of `columns`. The error calls their number `name`.
    #[inline]
    pub fn rows(&self, argument: &'static str, name: &str, columns: usize) -> Result<usize> {
        match *self.shape() {
            [rows, found] if found == columns => Ok(rows),
            _ => Err(self.wrong_shape(argument, &format!("[{name}, {columns}]"))),
        }
    }

    pub fn expect_shape(&self, argument: &'static str, shape: &[usize]) -> Result<()> {
        if self.shape() == shape { Ok(()) } else { Err(self.wrong_shape(argument, &format!("{shape:?}"))) }
    }

    pub fn wrong_shape(&self, argument: &'static str, expected: &str) -> Error {
        Error::input(argument, format!("shape {expected}"), format!("{:?}", self.shape()))
    }

    pub fn expect_dtype(&self, argument: &'static str, dtype: DType) -> Result<()> {
        if self.dtype == dtype { Ok(()) } else { Err(Error::input(argument, dtype.name(), self.dtype.name())) }
    }

    pub fn expect_float(&self, argument: &'static str) -> Result<()> {
        if self.dtype.is_float() {
            return Ok(());
        }
        Err(Error::input(argument, "float16, bfloat16, float32 or float64", self.dtype.name()))
    }

    pub fn expect_gradient_of(&self, tensor: &Self) -> Result<()> {
        self.expect_shape("gradients", tensor.shape())?;
        self.expect_float("gradients")
    }

    /// Keeps `range` of `axis`, and returns the offset of the new first element.
    #[inline]
    pub(super) fn narrow(&mut self, axis: usize, range: std::ops::Range<usize>) -> usize {
        assert!(range.start <= range.end && range.end <= self.shape()[axis]);
        self.shape[axis] = range.end - range.start;
        range.start * self.strides[axis]
    }

    /// Drops `axis` at `index`, and returns the offset of the new first element.
    #[inline]
    pub(super) fn select(&mut self, axis: usize, index: usize) -> usize {
        let offset = self.narrow(axis, index..index + 1);
        for later in axis..MAX_AXES - 1 {
            (self.shape[later], self.strides[later]) = (self.shape[later + 1], self.strides[later + 1]);
        }
        (self.shape[MAX_AXES - 1], self.strides[MAX_AXES - 1]) = (1, 0);
        self.axes -= 1;
        offset
    }

    /// Reorders the axes: the new axis `i` is the old axis `order[i]`.
    #[inline]
    pub(super) fn permute<const N: usize>(&mut self, order: [usize; N]) {
        assert!(N == self.axes && order.iter().fold(0, |seen, axis| seen | 1 << axis) == (1 << N) - 1);
        let old = *self;
        for (axis, from) in order.into_iter().enumerate() {
            (self.shape[axis], self.strides[axis]) = (old.shape[from], old.strides[from]);
        }
    }

    #[inline]
    pub(super) fn swap_axes(&mut self, first: usize, second: usize) {
        self.shape[..self.axes].swap(first, second);
        self.strides.swap(first, second);
    }

    /// Replaces `axis` by two, of sizes `outer` and `inner`.
    #[inline]
    pub(super) fn split(&mut self, axis: usize, outer: usize, inner: usize) {
        assert!(self.axes < MAX_AXES && outer.checked_mul(inner) == Some(self.shape()[axis]));
        for later in (axis..MAX_AXES - 1).rev() {
            (self.shape[later + 1], self.strides[later + 1]) = (self.shape[later], self.strides[later]);
        }
        (self.shape[axis], self.shape[axis + 1]) = (outer, inner);
        self.strides[axis] *= inner;
        self.axes += 1;
    }
}
