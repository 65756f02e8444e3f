//! Stores that bypass the caches.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::Element;

/// Writes past the caches, where the CPU can. A store to a result that they cannot hold would first read its line.
pub(crate) struct Streamer<'a> {
    /// It keeps what it has written until it is dropped, on this thread: only then are the stores sure to be seen.
    targets: PhantomData<(&'a mut [u8], *mut u8)>,
}

impl<'a> Streamer<'a> {
    /// Calls `write`, and waits for the stores that it has made.
    pub fn scope<R>(write: impl FnOnce(&mut Self) -> R) -> R {
        write(&mut Self { targets: PhantomData })
    }

    /// The lengths must be equal.
    pub fn copy<T: Element>(&mut self, source: &[T], target: &'a mut [T]) {
        let (source, target): (&[u8], &mut [u8]) = (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};
            let (head, middle, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(target);
            let (first, rest) = source.split_at(head.len());
            let (vectors, last) = rest.split_at(size_of_val(middle));
            head.copy_from_slice(first);
            tail.copy_from_slice(last);
            for (target, &vector) in middle.iter_mut().zip(vectors.as_chunks::<16>().0) {
                // SAFETY: a reference is aligned, and nothing else can reach the target before the fence in `drop`.
                unsafe { _mm_stream_si128(target, bytemuck::cast(vector)) };
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        target.copy_from_slice(source);
    }
}

impl Drop for Streamer<'_> {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_copies_at_any_alignment() {
        let source: Vec<f32> = (1..40u8).map(f32::from).collect();
        for (start, len) in (0..4).flat_map(|start| [0, 1, 5, 39].map(|len| (start, len))) {
            let (mut target, mut expected) = ([0.0; 44], [0.0; 44]);
            Streamer::scope(|streamer| streamer.copy(&source[..len], &mut target[start..][..len]));
            expected[start..][..len].copy_from_slice(&source[..len]);
            assert_eq!(target, expected);
        }
    }
}
