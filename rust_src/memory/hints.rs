//! Hints to the system and the CPU about memory that is going to be used.
#![allow(unsafe_code)]

use std::ops::Range;

pub(crate) const CACHE_LINE: usize = 64;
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
