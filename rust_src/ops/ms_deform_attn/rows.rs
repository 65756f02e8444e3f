//! Reads and writes tensors whose first axis is the queries, one query's row at a time.
//!
//! The rows of one head lie far apart, in a pattern that the hardware does not fetch ahead, so both types ask for them.

use std::ops::Range;

use crate::cpu::bilinear::OCTET;
use crate::cpu::copy::copy;
use crate::memory::{CACHE_LINE, Scratch, prefetch};
use crate::real::Real;
use crate::tensor::MAX_AXES;
use crate::{Result, View, ViewMut};

/// A query takes some tens of nanoseconds, and a line from memory a few hundred.
const ROWS_AHEAD: usize = 12;
/// Results that are copied out together: enough to pay for the call, and little of L1.
const STAGED_ELEMENTS: usize = 1024;

/// Asks for the start of a row. The hardware follows a longer one.
#[inline(always)]
fn prefetch_row(start: *const u8, bytes: usize) {
    prefetch(start);
    if bytes > CACHE_LINE {
        prefetch(start.wrapping_add(CACHE_LINE));
    }
}

/// `shape` with its last axis lengthened to `last`.
fn padded(shape: &[usize], last: usize) -> [usize; MAX_AXES] {
    let mut padded = [1; MAX_AXES];
    padded[..shape.len()].copy_from_slice(shape);
    padded[shape.len() - 1] = last;
    padded
}

enum Elements<'a, F> {
    InPlace(&'a [F]),
    Copied(Scratch<F>),
}

/// Rows of `F`s, which are copied only if they are not that already.
pub(super) struct Rows<'a, F> {
    elements: Elements<'a, F>,
    stride: usize,
    len: usize,
}

impl<'a, F: Real> Rows<'a, F> {
    /// `view` has at least one query.
    pub fn new(view: View<'a>) -> Result<Self> {
        Self::padded(view, view.shape()[view.shape().len() - 1])
    }

    /// With zeros that lengthen the last axis to `last`.
    pub fn padded(view: View<'a>, last: usize) -> Result<Self> {
        let (axis, shape) = (view.shape().len() - 1, padded(view.shape(), last));
        let (len, is_padded) = (shape[1..].iter().product(), last > view.shape()[axis]);
        let is_usable = len > 0 && !is_padded && view.select(0, 0).layout().is_row_major();
        if let Some(elements) = view.span().filter(|_| is_usable) {
            return Ok(Self { elements: Elements::InPlace(elements), stride: view.layout().strides()[0], len });
        }
        let mut elements = if is_padded { Scratch::zeroed(&shape)? } else { Scratch::new(&shape)? };
        copy(view, ViewMut::new(&mut elements, &shape[..=axis])?.narrow(axis, 0..view.shape()[axis]));
        Ok(Self { elements: Elements::Copied(elements), stride: len, len })
    }

    /// The row of `query`, and whatever follows it.
    #[inline(always)]
    pub fn starting_at(&self, query: usize) -> &[F] {
        let row = match &self.elements {
            Elements::InPlace(elements) => &elements[query * self.stride..],
            Elements::Copied(elements) => &elements[query * self.stride..],
        };
        prefetch_row(row.as_ptr().wrapping_add(self.stride.wrapping_mul(ROWS_AHEAD)).cast(), self.len * size_of::<F>());
        row
    }
}

/// Collects the rows of a result in order, and copies them out some at a time.
pub(super) struct StagedRows<'a, F> {
    target: ViewMut<'a>,
    staged: Scratch<F>,
    /// Of `staged`.
    shape: [usize; MAX_AXES],
    len: usize,
    queries: Range<usize>,
    /// Of `target`, in bytes.
    stride_and_len: [usize; 2],
}

impl<'a, F: Real> StagedRows<'a, F> {
    pub fn new(target: ViewMut<'a>) -> Result<Self> {
        let last = target.shape()[target.shape().len() - 1];
        Self::padded(target, last)
    }

    /// The last axis is staged with a length of `last`.
    pub fn padded(target: ViewMut<'a>, last: usize) -> Result<Self> {
        let mut shape = padded(target.shape(), last);
        let (len, size): (usize, _) = (shape[1..].iter().product(), target.dtype().size());
        shape[0] = shape[0].min(STAGED_ELEMENTS.div_ceil(len.max(1)));
        let stride_and_len = [target.layout().strides()[0].wrapping_mul(size), len * size];
        let staged = Scratch::new(&[shape[0] * len + 2 * OCTET])?;
        Ok(Self { target, staged, shape, len, queries: 0..0, stride_and_len })
    }

    /// The next query's row, and two octets or more that may be overwritten.
    #[inline(always)]
    pub fn next(&mut self) -> &mut [F] {
        if self.queries.len() == self.shape[0] {
            self.flush();
        }
        let ([stride, bytes], start) = (self.stride_and_len, self.queries.len() * self.len);
        prefetch_row(self.target.as_mut_ptr().wrapping_add(self.queries.end * stride), bytes);
        self.queries.end += 1;
        &mut self.staged[start..]
    }

    /// Must be called after the last row.
    #[inline(never)]
    pub fn flush(&mut self) {
        let axis = self.target.shape().len() - 1;
        let staged = View::new(&self.staged[..self.shape[0] * self.len], &self.shape[..=axis]);
        let staged = staged.expect("it was made for this shape").narrow(axis, 0..self.target.shape()[axis]);
        copy(staged.narrow(0, 0..self.queries.len()), self.target.reborrow().narrow(0, self.queries.clone()));
        self.queries.start = self.queries.end;
    }
}
