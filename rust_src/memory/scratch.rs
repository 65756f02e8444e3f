//! Working memory that is kept between calls.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::{CACHE_LINE, product, zeroed};
use crate::Result;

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
