//! Reads the pixels at the corners of samples, wherever they lie.
//!
//! Each corner's address is worked out beforehand, a vector at a time, so that the loops over channels only load.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use crate::Result;
use crate::memory::Scratch;

/// `count` pixels that are `stride` apart. Each has heads of `zeros.len()` adjacent channels.
pub(super) struct StridedPixels<'a, T> {
    pub data: &'a [T],
    pub count: usize,
    pub stride: usize,
    /// What a corner off the map reads.
    pub zeros: &'a [T],
}

/// For each sample of a pass, how many elements into a pixel its head starts.
pub(super) struct HeadOffsets {
    offsets: Scratch<usize>,
    largest: usize,
}

impl HeadOffsets {
    /// For `samples` that go through `heads` heads, again and again, with `points` in each.
    pub fn new(samples: usize, [heads, points]: [usize; 2], stride: usize) -> Result<Self> {
        let mut offsets = Scratch::new(&[samples])?;
        let largest = (heads - 1).saturating_mul(stride);
        for (row, head) in offsets.chunks_mut(points.max(1)).zip((0..heads).cycle()) {
            row.fill(head.saturating_mul(stride));
        }
        Ok(Self { offsets, largest })
    }
}

impl<'a, T> StridedPixels<'a, T> {
    /// Turns the four lists of `pixels` into `addresses`.
    #[inline(always)]
    pub fn locate(self, pixels: [&[u32]; 4], heads: &HeadOffsets, addresses: &'a mut [usize]) -> Corners<'a, T> {
        let Self { data, count, stride, zeros } = self;
        let last = (count - 1).saturating_mul(stride).saturating_add(heads.largest);
        assert!(count > 0 && last.saturating_add(zeros.len()) <= data.len());
        let (start, outside) = (data.as_ptr().expose_provenance(), zeros.as_ptr().expose_provenance());
        let len = pixels[0].len();
        let offsets = &heads.offsets[..len];
        for corner in 0..4 {
            let (addresses, pixels) = (&mut addresses[corner * len..][..len], &pixels[corner][..len]);
            for ((address, &pixel), &offset) in addresses.iter_mut().zip(pixels).zip(offsets) {
                let element = (pixel as usize).wrapping_mul(stride).wrapping_add(offset);
                let on_map = start.wrapping_add(element.wrapping_mul(size_of::<T>()));
                *address = std::hint::select_unpredictable((pixel as usize) < count, on_map, outside);
            }
        }
        let addresses = &*addresses;
        let addresses = std::array::from_fn(|corner| &addresses[corner * len..][..len]);
        Corners { addresses, depth: zeros.len(), pixels: PhantomData }
    }
}

/// The four corners of some samples. Each address is that of `depth` elements which are borrowed for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Corners<'a, T> {
    addresses: [&'a [usize]; 4],
    depth: usize,
    pixels: PhantomData<&'a [T]>,
}

impl<'a, T> Corners<'a, T> {
    #[inline(always)]
    pub fn of(self, samples: Range<usize>) -> Self {
        Self { addresses: parts(self.addresses, samples), ..self }
    }

    /// `N` channels from `first` on.
    #[inline(always)]
    pub fn read<const N: usize>(&self, corner: usize, sample: usize, first: usize) -> &'a [T; N] {
        assert!(N <= self.depth && first <= self.depth - N);
        let pixel = std::ptr::with_exposed_provenance::<T>(self.addresses[corner][sample]);
        // SAFETY: `locate` has checked that the last head of the last pixel has `depth` elements, as the zeros have.
        unsafe { &*pixel.add(first).cast() }
    }
}

/// The same part of each corner's list.
#[inline(always)]
pub(super) fn parts<T>([a, b, c, d]: [&[T]; 4], range: Range<usize>) -> [&[T]; 4] {
    [&a[range.clone()], &b[range.clone()], &c[range.clone()], &d[range]]
}
