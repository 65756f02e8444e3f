//! Borrowed, strided views of tensors. They belong to no framework.
#![allow(unsafe_code)]

#[cfg(feature = "image")]
mod image;
mod layout;
#[cfg(feature = "ndarray")]
mod ndarray;
mod owned;
mod slicing;
mod tiles;

use std::marker::PhantomData;
use std::ops::Range;

pub(crate) use layout::{Layout, MAX_AXES};
pub use owned::Tensor;
pub(crate) use tiles::Tiles;

use crate::device::Gpu;
use crate::dtype::{DType, Scalar, with_element};
use crate::{Element, Error, Readable, Result};

/// A tensor that an operator reads: a borrowed slice with a shape and strides.
///
/// ```
/// use boxwood::View;
///
/// // Rows of (x1, y1, x2, y2, score): the boxes and the scores are read in place.
/// let table = View::new(&[0.0f32, 0.0, 4.0, 4.0, 0.9, 1.0, 1.0, 5.0, 5.0, 0.8], &[2, 5])?;
/// let (boxes, scores) = (table.slice_axis(1, ..4)?, table.index_axis(1, 4)?);
/// assert_eq!((boxes.shape(), scores.shape()), (&[2, 4][..], &[2][..]));
/// # Ok::<(), boxwood::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    /// Aligned. The elements that `layout` indexes are readable.
    data: *const u8,
    layout: Layout,
    /// Whether the gaps between them are too. If not, someone else may be writing there.
    has_readable_gaps: bool,
    /// If there is one, `data` is an address on it, which the host must not touch.
    gpu: Option<&'a Gpu>,
    borrow: PhantomData<&'a [u8]>,
}

/// A tensor that an operator writes. Every element is overwritten, so its old contents do not matter.
#[derive(Debug)]
pub struct ViewMut<'a> {
    /// Aligned. The elements that `layout` indexes are distinct and this view's alone; the gaps between them are not.
    data: *mut u8,
    layout: Layout,
    /// If there is one, `data` is an address on it, which the host must not touch.
    gpu: Option<&'a Gpu>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a `View` is a shared borrow of plain numbers.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}
// SAFETY: a `ViewMut` is an exclusive borrow of plain numbers.
unsafe impl Send for ViewMut<'_> {}
// SAFETY: nothing is written through `&ViewMut`.
unsafe impl Sync for ViewMut<'_> {}

impl<'a> View<'a> {
    /// Views all of `data` in row-major order.
    #[inline]
    pub fn new<T: Readable>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        let layout = Layout::within(T::READ_AS, data.len(), shape, None)?;
        Ok(Self { data: data.as_ptr().cast(), layout, has_readable_gaps: true, gpu: None, borrow: PhantomData })
    }

    /// Views `data` with `strides`, counted in elements.
    #[inline]
    pub fn with_strides<T: Readable>(data: &'a [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        let layout = Layout::within(T::READ_AS, data.len(), shape, Some(strides))?;
        Ok(Self { data: data.as_ptr().cast(), layout, has_readable_gaps: true, gpu: None, borrow: PhantomData })
    }

    /// # Safety
    /// `data` must be aligned for the dtype and readable for `layout.span()` elements during `'a`.
    #[cfg(feature = "cuda")]
    pub(crate) unsafe fn from_raw(data: *const u8, layout: Layout, gpu: Option<&'a Gpu>) -> Self {
        Self { data, layout, has_readable_gaps: true, gpu, borrow: PhantomData }
    }

    /// Everything from the first element to the last, if the elements are `T`s and all of that may be read.
    #[inline]
    pub(crate) fn span<T: Scalar>(&self) -> Option<&'a [T]> {
        let is_readable = self.gpu.is_none() && self.has_readable_gaps;
        (is_readable && T::DTYPE == self.layout.dtype).then(|| match self.layout.span() {
            0 => &[][..],
            // SAFETY: the invariant of `data`, and the gaps and the dtype have just been checked.
            span => unsafe { std::slice::from_raw_parts(self.data.cast(), span) },
        })
    }

    /// One element of a view on the CPU. For more than a few, `cpu::copy` is faster.
    pub(crate) fn element<const N: usize>(&self, index: [usize; N]) -> f64 {
        assert!(self.gpu.is_none() && self.shape().len() == N);
        assert!(index.iter().zip(self.shape()).all(|(at, size)| at < size));
        let offset: usize = index.iter().zip(self.layout.strides()).map(|(at, stride)| at * stride).sum();
        // SAFETY: the layout indexes this element, which is in host memory and has that type.
        with_element!(self.dtype(), T => Scalar::to_f64(unsafe { self.data.cast::<T>().add(offset).read() }))
    }

    /// The bits of each element, as a `T` of the same size and alignment.
    pub(crate) fn reinterpret<T: Scalar>(mut self) -> Self {
        assert_eq!(size_of::<T>(), self.layout.dtype.size());
        self.layout.dtype = T::DTYPE;
        self
    }

    pub(crate) fn as_ptr(&self) -> *const u8 {
        self.data
    }
}

impl<'a> ViewMut<'a> {
    /// Views all of `data` in row-major order.
    #[inline]
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let layout = Layout::within(T::DTYPE, data.len(), shape, None)?;
        Ok(Self { data: data.as_mut_ptr().cast(), layout, gpu: None, borrow: PhantomData })
    }

    /// Views `data` with `strides`, counted in elements. No two indices may share an element.
    pub fn with_strides<T: Element>(data: &'a mut [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        let layout = Layout::within(T::DTYPE, data.len(), shape, Some(strides))?;
        // SAFETY: the slice is borrowed exclusively and holds the whole span.
        unsafe { Self::from_raw(data.as_mut_ptr().cast(), layout, None) }
    }

    /// # Safety
    /// `data` must be aligned for the dtype, and the elements that `layout` indexes used by nothing else during `'a`.
    pub(crate) unsafe fn from_raw(data: *mut u8, layout: Layout, gpu: Option<&'a Gpu>) -> Result<Self> {
        if !layout.is_disjoint() {
            return Err(Error::input("strides", "elements that do not overlap", format!("{:?}", layout.strides())));
        }
        Ok(Self { data, layout, gpu, borrow: PhantomData })
    }

    /// The same view for a shorter time, after which this one can be used again.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { data: self.data, layout: self.layout, gpu: self.gpu, borrow: PhantomData }
    }

    /// The elements as a slice, if they are `T`s in row-major order.
    #[inline]
    pub(crate) fn into_slice<T: Scalar>(self) -> Option<&'a mut [T]> {
        if self.layout.is_row_major() { self.into_dense() } else { None }
    }

    /// The elements as they lie, if they are `T`s with no gaps between them.
    #[inline]
    pub(crate) fn into_dense<T: Scalar>(self) -> Option<&'a mut [T]> {
        let dtype = if self.layout.dtype == DType::Bool { DType::U8 } else { self.layout.dtype };
        (self.gpu.is_none() && T::DTYPE == dtype && self.layout.len() == self.layout.span()).then(|| {
            match self.layout.len() {
                0 => &mut [][..],
                // SAFETY: the elements are distinct and as many as the span, so all of the slice is this view's alone.
                len => unsafe { std::slice::from_raw_parts_mut(self.data.cast(), len) },
            }
        })
    }

    /// Each row of a view that has two axes and is not empty, if they are slices of `T`.
    #[inline]
    pub(crate) fn into_rows<T: Scalar>(mut self) -> Option<impl Iterator<Item = &'a mut [T]>> {
        let (len, stride) = (self.reborrow().select(0, 0).into_slice::<T>()?.len(), self.layout.strides()[0]);
        let first = self.data.cast::<T>();
        // SAFETY: every row lies as the first does, and no two share an element.
        Some(
            (0..self.shape()[0])
                .map(move |row| unsafe { std::slice::from_raw_parts_mut(first.add(row * stride), len) }),
        )
    }

    /// The memory of the elements, whatever their type, if there are no gaps between them.
    #[inline]
    pub(crate) fn into_bytes(self) -> Option<&'a mut [u8]> {
        let bytes = Layout::of_shape("data", &[self.layout.len() * self.layout.dtype.size()]).ok()?;
        // The elements are distinct, so if they are as many as the span, these bytes are theirs alone.
        (self.layout.len() == self.layout.span()).then_some(Self { layout: bytes, ..self })?.into_dense()
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.data
    }
}

/// The ways to look at part of a view, or at its axes in another order. All of them keep its invariant.
macro_rules! reshaping {
    ($view:ident) => {
        #[allow(dead_code, reason = "both kinds of view get the whole set")]
        impl<'a> $view<'a> {
            /// The size of each axis.
            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.layout.shape()
            }

            #[inline]
            pub(crate) fn layout(&self) -> &Layout {
                &self.layout
            }

            #[inline]
            pub(crate) fn gpu(&self) -> Option<&'a Gpu> {
                self.gpu
            }

            #[inline]
            pub(crate) fn dtype(&self) -> DType {
                self.layout.dtype
            }

            #[inline]
            pub(crate) fn narrow(mut self, axis: usize, range: Range<usize>) -> Self {
                self.data = self.data.wrapping_add(self.layout.narrow(axis, range) * self.layout.dtype.size());
                self
            }

            #[inline]
            pub(crate) fn select(mut self, axis: usize, index: usize) -> Self {
                self.data = self.data.wrapping_add(self.layout.select(axis, index) * self.layout.dtype.size());
                self
            }

            #[inline]
            pub(crate) fn permute<const N: usize>(mut self, order: [usize; N]) -> Self {
                self.layout.permute(order);
                self
            }

            #[inline]
            pub(crate) fn swap_axes(mut self, first: usize, second: usize) -> Self {
                self.layout.swap_axes(first, second);
                self
            }

            #[inline]
            pub(crate) fn split(mut self, axis: usize, outer: usize, inner: usize) -> Self {
                self.layout.split(axis, outer, inner);
                self
            }
        }
    };
}
reshaping!(View);
reshaping!(ViewMut);
