//! A view as a plain slice.

use super::copy;
use crate::memory::Scratch;
use crate::{Element, Result, View, ViewMut};

/// The elements of a view as `T`s in row-major order: borrowed if they already are, else copied.
pub(crate) enum RowMajor<'a, T> {
    Borrowed(&'a [T]),
    Copied(Scratch<T>),
}

impl<'a, T: Element> RowMajor<'a, T> {
    pub fn of(view: View<'a>) -> Result<Self> {
        if let Some(elements) = view.span().filter(|_| view.layout().is_row_major()) {
            return Ok(Self::Borrowed(elements));
        }
        let mut elements = Scratch::new(view.shape())?;
        copy(view, ViewMut::new(&mut elements, view.shape())?);
        Ok(Self::Copied(elements))
    }
}

impl<T: Element> std::ops::Deref for RowMajor<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(elements) => elements,
            Self::Copied(elements) => elements,
        }
    }
}
