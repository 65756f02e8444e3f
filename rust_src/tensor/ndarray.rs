//! To and from ndarray's arrays, with no copy.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use super::{Layout, Tensor, View, ViewMut};
use crate::{Element, Error, Readable, Result};

fn layout<T: Readable>(shape: &[usize], strides: &[isize]) -> Result<Layout> {
    let is_reversed = |(&size, &stride): (&usize, &isize)| size > 1 && stride < 0;
    if !shape.contains(&0) && shape.iter().zip(strides).any(is_reversed) {
        let expected = "no reversed axis (copy the array with `as_standard_layout`)";
        return Err(Error::input("strides", expected, format!("{strides:?}")));
    }
    let strides: Vec<_> = strides.iter().map(|stride| stride.unsigned_abs()).collect();
    Layout::new("shape", T::READ_AS, shape, Some(&strides))
}

/// Takes any strides but negative ones. Needs the feature `ndarray`.
///
/// ```
/// use boxwood::{NmsOptions, nms};
/// use ndarray::{array, s};
///
/// let table = array![[0.0f32, 0.0, 10.0, 10.0, 0.8], [1.0, 1.0, 11.0, 11.0, 0.9]];
/// let (boxes, scores) = (table.slice(s![.., ..4]), table.column(4));
/// assert_eq!(nms(boxes.try_into()?, scores.try_into()?, &NmsOptions::new(0.5))?, [1]);
/// # Ok::<(), boxwood::Error>(())
/// ```
impl<'a, T: Readable, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let layout = layout::<T>(array.shape(), array.strides())?;
        // ndarray can lend gaps to a writer, so they are safe only if there are none.
        let has_readable_gaps = layout.is_dense();
        Ok(Self { data: array.as_ptr().cast(), layout, has_readable_gaps, gpu: None, borrow: PhantomData })
    }
}

/// Takes any strides but negative ones. Needs the feature `ndarray`.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let layout = layout::<T>(array.shape(), array.strides())?;
        // SAFETY: the array's elements are aligned and borrowed exclusively for `'a`, and the layout indexes just those.
        unsafe { Self::from_raw(array.as_mut_ptr().cast(), layout, None) }
    }
}

/// Moves the elements into an array, which must have as many axes or be an `ArrayD`. Needs the feature `ndarray`.
///
/// ```
/// use ndarray::{Array2, array};
///
/// let masks = array![[[false, true], [false, true]]];
/// let boxes: Array2<f32> = boxwood::owned::masks_to_boxes(masks.view().try_into()?)?.try_into()?;
/// assert_eq!(boxes, array![[1.0, 0.0, 1.0, 1.0]]);
/// # Ok::<(), boxwood::Error>(())
/// ```
impl<T: Element, D: Dimension> TryFrom<Tensor<T>> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: Tensor<T>) -> Result<Self> {
        let shape = tensor.shape().to_vec();
        let array = Array::from_shape_vec(&shape[..], tensor.into_vec()).and_then(Array::into_dimensionality);
        let axes = D::NDIM.unwrap_or(shape.len());
        array.map_err(|_| Error::input("tensor", format!("{axes} axes"), format!("shape {shape:?}")))
    }
}
