//! Allocation that fails with an error, working memory that is kept between calls, and hints about both.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;

use crate::{Error, Result};

/// Makes room for `additional` more items.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<()> {
    let len = items.len().saturating_add(additional);
    items.try_reserve(additional).map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })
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

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages under a large, fresh buffer. Faulting it in 4 KB at a time costs more than most kernels.
pub(crate) fn advise_huge_pages(start: *const u8, bytes: usize) {
    if bytes < 2 * HUGE_PAGE {
        return;
    }
    let skipped = start.align_offset(HUGE_PAGE);
    let (_first, _len) = (start.wrapping_add(skipped), (bytes - skipped) / HUGE_PAGE * HUGE_PAGE);
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes no contents and no protection, whatever the range; failure is harmless.
    unsafe {
        libc::madvise(_first.cast_mut().cast(), _len, libc::MADV_HUGEPAGE);
    }
}

/// Backs the whole pages among `addresses` with memory now, as writing to them would, if the system can.
pub(crate) fn populate(addresses: Range<usize>) {
    const PAGE: usize = 4096;
    let (_first, _end) = (addresses.start.next_multiple_of(PAGE), addresses.end / PAGE * PAGE);
    #[cfg(target_os = "linux")]
    // SAFETY: as in `advise_huge_pages`.
    unsafe {
        libc::madvise(std::ptr::without_provenance_mut(_first), _end.saturating_sub(_first), libc::MADV_POPULATE_WRITE);
    }
}

/// Asks for the cache line of `value` ahead of its use.
#[inline(always)]
pub(crate) fn prefetch<T>(_value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_value.cast());
    }
}

pub(crate) const CACHE_LINE: usize = 64;

/// What a thread keeps of its returned scratch, so that the next call meets no page faults.
const KEPT_BYTES: usize = 32 << 20;
const KEPT_BUFFERS: usize = 24;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A cache-aligned slice with arbitrary contents, which returns to the thread's spares when dropped.
pub(crate) struct Scratch<T> {
    bytes: Vec<u8>,
    /// The first of the bytes that starts a cache line.
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// Room for the product of `sizes`.
    pub fn new(sizes: &[usize]) -> Result<Self> {
        Self::allocate(sizes, false)
    }

    pub fn zeroed(sizes: &[usize]) -> Result<Self> {
        Self::allocate(sizes, true)
    }

    fn allocate(sizes: &[usize], is_zeroed: bool) -> Result<Self> {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let len = product(sizes);
        let needed = len.saturating_mul(size_of::<T>()).saturating_add(CACHE_LINE);
        let spare = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            let fitting = spare.iter().enumerate().filter(|(_, bytes)| bytes.len() >= needed);
            let best = fitting.min_by_key(|(_, bytes)| bytes.len())?.0;
            Some(spare.remove(best))
        });
        let bytes = match spare {
            Ok(Some(mut bytes)) => {
                if is_zeroed {
                    bytes[..needed].fill(0);
                }
                bytes
            }
            // These are bytes because, with an alignment of its own, the allocator would write the zeros here.
            _ => zeroed(needed)?,
        };
        Ok(Self { start: bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE, bytes, len, element: PhantomData })
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Lengthens the slice, keeping what it holds.
    pub fn grow(&mut self, len: usize) -> Result<()> {
        let mut longer = Self::new(&[len])?;
        longer[..self.len].copy_from_slice(self);
        *self = longer;
        Ok(())
    }
}

/// `items[index]` for each of `indices`.
pub(crate) fn gather<T: Pod>(items: &[T], indices: &[u32]) -> Result<Scratch<T>> {
    let mut gathered = Scratch::new(&[indices.len()])?;
    gathered.iter_mut().zip(indices).for_each(|(item, &index)| *item = items[index as usize]);
    Ok(gathered)
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `allocate` left aligned room for `len` items from `start` on, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().add(self.start).cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.bytes.as_mut_ptr().add(self.start).cast(), self.len) }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if self.bytes.len() > KEPT_BYTES {
            return;
        }
        // This fails only while the thread is exiting, when the memory should be freed anyway.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            spare.push(std::mem::take(&mut self.bytes));
            while spare.len() > KEPT_BUFFERS || spare.iter().map(Vec::len).sum::<usize>() > KEPT_BYTES {
                spare.remove(0);
            }
        });
    }
}
