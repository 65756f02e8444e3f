//! Allocation that fails with an error.

mod hints;
mod scratch;

use bytemuck::Pod;

use crate::{Error, Result};
pub(crate) use hints::{CACHE_LINE, HUGE_PAGE, advise_huge_pages, populate, prefetch};
pub(crate) use scratch::{Scratch, gather};

/// Makes room for `additional` more items.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<()> {
    let len = items.len().saturating_add(additional);
    items.try_reserve(additional).map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })
}

#[inline]
pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1)?;
    items.push(item);
    Ok(())
}

#[inline]
pub(crate) fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, capacity)?;
    Ok(items)
}

#[inline]
pub(crate) fn collect<T>(source: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut items = with_capacity(source.len())?;
    items.extend(source);
    Ok(items)
}

/// Like [`collect`], for items that can fail.
#[inline]
pub(crate) fn try_collect<T, E: From<Error>>(
    source: impl ExactSizeIterator<Item = std::result::Result<T, E>>,
) -> std::result::Result<Vec<T>, E> {
    let mut items = with_capacity(source.len())?;
    for item in source {
        items.push(item?);
    }
    Ok(items)
}

pub(crate) fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    collect(std::iter::repeat_n(value, len))
}

/// The product of `sizes`, saturated, so that allocating too many fails.
#[inline]
pub(crate) fn product(sizes: impl AsRef<[usize]>) -> usize {
    sizes.as_ref().iter().fold(1, |len: usize, &size| len.saturating_mul(size))
}

/// Large zeros are untouched pages, so the tasks that fill them share the faults.
pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let items: Vec<T> = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes })?;
    advise_huge_pages(items.as_ptr().cast(), bytes);
    Ok(items)
}
