//! A tensor that owns its elements.

use super::{View, ViewMut};
use crate::{Element, Result, memory};

/// What a function of [`owned`](crate::owned) returns: a `Vec` in row-major order, and its shape.
///
/// ```
/// use boxwood::{BoxIouOptions, Tensor, View, owned};
///
/// let masks = View::new(&[true, true, true, true, false, false], &[1, 3, 2])?;
/// let boxes: Tensor<f32> = owned::masks_to_boxes(masks)?;
/// assert_eq!((boxes.shape(), boxes.as_slice()), (&[1, 4][..], &[0.0, 0.0, 1.0, 1.0][..]));
///
/// // One operator's result is the next one's input.
/// let iou: Tensor<f32> = owned::box_iou(boxes.view(), boxes.view(), &BoxIouOptions::default())?;
/// assert_eq!(iou.into_vec(), [1.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Tensor<T> {
    /// A view of `data` with this shape is valid.
    shape: Vec<usize>,
    data: Vec<T>,
}

impl<T: Element> Tensor<T> {
    /// Allocates zeros, and lets `write` overwrite them.
    pub(crate) fn written_by(shape: &[usize], write: impl FnOnce(ViewMut) -> Result<()>) -> Result<Self> {
        let mut data = memory::zeroed(memory::product(shape))?;
        write(ViewMut::new(&mut data, shape)?)?;
        Ok(Self { shape: shape.to_vec(), data })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, with the last axis varying fastest.
    pub fn as_slice(&self) -> &[T] {
        &self.data
    }

    /// The elements, with the last axis varying fastest. Nothing is copied.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }

    /// The whole tensor, as an input for an operator.
    pub fn view(&self) -> View<'_> {
        View::new(&self.data, &self.shape).expect("it was written through a view of this shape")
    }
}
