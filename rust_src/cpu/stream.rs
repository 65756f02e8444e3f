//! Writes past the caches, where the CPU can. A store to a result that they cannot hold would first read its line.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::Element;
use crate::memory::CACHE_LINE;

/// Elsewhere these are ordinary stores, and gain nothing.
pub(crate) const BYPASSES_CACHES: bool = cfg!(target_arch = "x86_64");

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

pub(crate) struct Streamer<'a> {
    /// Its targets stay borrowed, on this thread, until it is dropped: only then are the stores sure to be seen.
    targets: PhantomData<(&'a mut [u8], *mut u8)>,
}

impl<'a> Streamer<'a> {
    /// Calls `write`, and waits for the stores that it has made.
    pub fn scope<R>(write: impl FnOnce(&mut Self) -> R) -> R {
        write(&mut Self { targets: PhantomData })
    }

    /// Copies what `work` has not yet [advanced](Backlog::advance) over when it returns. The lengths must be equal.
    pub fn copy_during<T: Element>(&mut self, source: &[T], target: &'a mut [T], work: impl FnOnce(&mut Backlog)) {
        let (head, lines, tail) = bytemuck::pod_align_to_mut::<u8, Line>(bytemuck::cast_slice_mut(target));
        let (first, rest) = bytemuck::cast_slice::<T, u8>(source).split_at(head.len());
        let (middle, last) = rest.split_at(size_of_val(lines));
        head.copy_from_slice(first);
        tail.copy_from_slice(last);
        let mut backlog = Backlog { source: middle.as_chunks().0, target: lines, thread: PhantomData };
        work(&mut backlog);
        backlog.advance(usize::MAX);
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

/// The rest of a [`Streamer`]'s copy. In one burst its stores would wait for memory, but a few at a time between a
/// kernel's arithmetic are nearly free.
pub(crate) struct Backlog<'a> {
    source: &'a [[u8; CACHE_LINE]],
    target: &'a mut [Line],
    /// The fence of the `Streamer` covers only its own thread.
    thread: PhantomData<*mut u8>,
}

impl Backlog<'_> {
    /// Copies this many cache lines, or as many as are left.
    #[inline(always)]
    pub fn advance(&mut self, lines: usize) {
        for _ in 0..lines {
            let (Some(source), Some(target)) = (self.source.split_off_first(), self.target.split_off_first_mut())
            else {
                return;
            };
            #[cfg(target_arch = "x86_64")]
            {
                use std::arch::x86_64::{__m128i, _mm_stream_si128};
                let target: &mut [__m128i; 4] = bytemuck::cast_mut(target);
                for (target, vector) in target.iter_mut().zip(bytemuck::cast::<_, [__m128i; 4]>(*source)) {
                    // SAFETY: a reference is aligned, and nothing else can reach the target before the `Streamer`'s fence.
                    unsafe { _mm_stream_si128(target, vector) };
                }
            }
            #[cfg(not(target_arch = "x86_64"))]
            target.0.copy_from_slice(source);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_is_copied_at_any_alignment_however_far_the_work_advances() {
        let source: Vec<f32> = (1..100u8).map(f32::from).collect();
        for (start, len) in (0..16).flat_map(|start| [0, 1, 21, 99].map(|len| (start, len))) {
            for lines in [0, 2, 100] {
                let (mut target, mut expected) = ([0.0; 120], [0.0; 120]);
                Streamer::scope(|streamer| {
                    streamer.copy_during(&source[..len], &mut target[start..][..len], |rest| rest.advance(lines));
                });
                expected[start..][..len].copy_from_slice(&source[..len]);
                assert_eq!(target, expected);
            }
        }
    }
}
